"""PJRT's table of functions, and those of them that are machine code.

The names and the structures follow ``xla/pjrt/c/pjrt_c_api.h``, which only grows. Each function
takes one structure: two words of header, usually an object of the plugin's, and then the rest.
"""

import ctypes
import functools
import importlib.resources
import os
import re
import string
from collections.abc import Mapping
from typing import Any

from xlacore._native import (
    Callee,
    compile_object,
    keep_for_good,
    load_object,
    make_thunks,
    pointer_to,
)

Word = ctypes.c_size_t

API_VERSION = 0, 114
READY = 1
"""The event that has already happened. Any other event is a number too, and points to nothing."""

FUNCTIONS = """
    Error_Destroy Error_Message Error_GetCode Plugin_Initialize Plugin_Attributes
    Event_Destroy Event_IsReady Event_Error Event_Await Event_OnReady
    Client_Create Client_Destroy Client_PlatformName Client_ProcessIndex Client_PlatformVersion
    Client_Devices Client_AddressableDevices Client_LookupDevice Client_LookupAddressableDevice
    Client_AddressableMemories Client_Compile Client_DefaultDeviceAssignment
    Client_BufferFromHostBuffer
    DeviceDescription_Id DeviceDescription_ProcessIndex DeviceDescription_Attributes
    DeviceDescription_Kind DeviceDescription_DebugString DeviceDescription_ToString
    Device_GetDescription Device_IsAddressable Device_LocalHardwareId Device_AddressableMemories
    Device_DefaultMemory Device_MemoryStats
    Memory_Id Memory_Kind Memory_DebugString Memory_ToString Memory_AddressableByDevices
    Executable_Destroy Executable_Name Executable_NumReplicas Executable_NumPartitions
    Executable_NumOutputs Executable_SizeOfGeneratedCodeInBytes Executable_GetCostAnalysis
    Executable_OutputMemoryKinds Executable_OptimizedProgram Executable_Serialize
    LoadedExecutable_Destroy LoadedExecutable_GetExecutable LoadedExecutable_AddressableDevices
    LoadedExecutable_Delete LoadedExecutable_IsDeleted LoadedExecutable_Execute
    Executable_DeserializeAndLoad LoadedExecutable_Fingerprint
    Buffer_Destroy Buffer_ElementType Buffer_Dimensions Buffer_UnpaddedDimensions
    Buffer_DynamicDimensionIndices Buffer_GetMemoryLayout Buffer_OnDeviceSizeInBytes Buffer_Device
    Buffer_Memory Buffer_Delete Buffer_IsDeleted Buffer_CopyToDevice Buffer_ToHostBuffer
    Buffer_IsOnCpu Buffer_ReadyEvent Buffer_UnsafePointer Buffer_IncreaseExternalReferenceCount
    Buffer_DecreaseExternalReferenceCount Buffer_OpaqueDeviceMemoryDataPointer
    CopyToDeviceStream_Destroy CopyToDeviceStream_AddChunk CopyToDeviceStream_TotalBytes
    CopyToDeviceStream_GranuleSize CopyToDeviceStream_CurrentBytes
    TopologyDescription_Create TopologyDescription_Destroy TopologyDescription_PlatformName
    TopologyDescription_PlatformVersion TopologyDescription_GetDeviceDescriptions
    TopologyDescription_Serialize TopologyDescription_Attributes
    Compile Executable_OutputElementTypes Executable_OutputDimensions Buffer_CopyToMemory
    Client_CreateViewOfDeviceBuffer Executable_Fingerprint Client_TopologyDescription
    Executable_GetCompiledMemoryStats Memory_Kind_Id ExecuteContext_Create ExecuteContext_Destroy
    Buffer_CopyRawToHost
    AsyncHostToDeviceTransferManager_Destroy AsyncHostToDeviceTransferManager_TransferData
    Client_CreateBuffersForAsyncHostToDevice AsyncHostToDeviceTransferManager_RetrieveBuffer
    AsyncHostToDeviceTransferManager_Device AsyncHostToDeviceTransferManager_BufferCount
    AsyncHostToDeviceTransferManager_BufferSize AsyncHostToDeviceTransferManager_SetBufferError
    AsyncHostToDeviceTransferManager_AddMetadata
    Client_DmaMap Client_DmaUnmap Client_CreateUninitializedBuffer Client_UpdateGlobalProcessInfo
    TopologyDescription_Deserialize Client_CreateAliasBuffer Client_FulfillAliasBuffer
    LoadedExecutable_GetDeviceAssignment Client_CreateErrorBuffer
    AsyncHostToDeviceTransferManager_TransferLiteral Buffer_CopyRawToHostFuture
    Device_PoisonExecution Device_CreateAsyncTrackingEvent AsyncTrackingEvent_Destroy
    Executable_GetCompileOptions Buffer_DonateWithControlDependency Event_Create Event_Set
    Device_GetAttributes Client_Load LoadedExecutable_AddressableDeviceLogicalIds Buffer_Bitcast
    Error_ForEachPayload TopologyDescription_Fingerprint Executable_ParameterMemoryKinds
    Device_ClearMemoryStats TopologyDescription_MakeCanonicalShapeForMemorySpace
    TopologyDescription_GetMemorySpaceKindIds
""".split()
_SHARDINGS_EXTENSION = 19
_SHARDING_FUNCTIONS = "Executable_ParameterShardings", "Executable_OutputShardings"

QUERIES = """
    Client_PlatformName Client_ProcessIndex Client_PlatformVersion Client_Devices
    Client_AddressableDevices Client_AddressableMemories
    DeviceDescription_Id DeviceDescription_ProcessIndex DeviceDescription_Attributes
    DeviceDescription_Kind DeviceDescription_DebugString DeviceDescription_ToString
    Device_GetDescription Device_IsAddressable Device_LocalHardwareId Device_AddressableMemories
    Device_DefaultMemory Device_GetAttributes
    Memory_Id Memory_Kind Memory_Kind_Id Memory_DebugString Memory_ToString
    Memory_AddressableByDevices
    Executable_Name Executable_NumReplicas Executable_NumPartitions Executable_NumOutputs
    Executable_SizeOfGeneratedCodeInBytes Executable_OutputElementTypes Executable_OutputDimensions
    Executable_ParameterMemoryKinds Executable_OutputMemoryKinds Executable_ParameterShardings
    Executable_OutputShardings
    LoadedExecutable_GetExecutable LoadedExecutable_AddressableDevices LoadedExecutable_IsDeleted
    LoadedExecutable_AddressableDeviceLogicalIds LoadedExecutable_GetDeviceAssignment
    Buffer_ElementType Buffer_Dimensions Buffer_UnpaddedDimensions Buffer_DynamicDimensionIndices
    Buffer_OnDeviceSizeInBytes Buffer_Device Buffer_Memory Buffer_IsOnCpu
""".split()
"""The functions whose answers never change, and are kept in a `Record`."""
_NOTHING_TO_DO = """
    Plugin_Initialize Client_Destroy Client_UpdateGlobalProcessInfo Error_ForEachPayload
    Event_Destroy Event_Error Executable_Destroy LoadedExecutable_Delete
""".split()

_QUERY = """
define ptr @{name}(ptr %call) {{
  %error = call ptr @answer(ptr %call, i64 {number})
  ret ptr %error
}}
"""


class Header(ctypes.Structure):
    """The start of every object that JAX is given. Only a buffer uses the last two words."""

    __slots__ = ()
    _fields_ = tuple((name, Word) for name in ("table", "answers", "is_deleted", "event"))


def call_structure(**fields: Any) -> Any:
    """Return the structure that a function takes, given its fields after the header."""
    listed = [("struct_size", Word), ("extension", Word), *fields.items()]
    return type("Call", (ctypes.Structure,), {"_fields_": listed, "__slots__": ()})


class Native:
    """The functions that never enter Python."""

    def __init__(self) -> None:
        self.requests, writing_end = os.pipe()
        """Gets an event, a callback and its context whenever JAX starts to wait for an event."""
        self.refusal = (Word * 5)()
        source = importlib.resources.files(__package__).joinpath("queries.ll").read_text()
        text = string.Template(source).substitute(
            READY=pointer_to(READY),
            REFUSAL=pointer_to(ctypes.addressof(self.refusal)),
            REQUESTS=writing_end,
        )
        text += "".join(_QUERY.format(name=name, number=n) for n, name in enumerate(QUERIES))
        symbols = re.findall(r"^define (?:ptr|void) @(\w+)", text, re.MULTILINE)
        self.names = set(symbols) & {*FUNCTIONS, *QUERIES}
        self.address = load_object(compile_object(text), symbols).address
        methods = "destroy_error", "error_message", "error_code", "nothing"
        self.error_table = (Word * 7)(7 * 8, 8, 0, *map(self.address, methods))
        # JAX has a table of its own for what it would keep with a memory.
        self.memory_table = (Word * 5)(5 * 8, 0, 8, *[self.address("nothing")] * 2)
        keep_for_good(self)


@functools.cache
def native() -> Native:
    return Native()


def make_api(callees: Mapping[str, Callee]) -> int:
    """Return the address of a ``PJRT_Api``. `callees` has each function that is not native."""
    code = native()
    addresses = dict(zip(callees, make_thunks(list(callees.values())), strict=True))
    addresses.update((name, code.address(name)) for name in code.names)
    addresses.update(dict.fromkeys(_NOTHING_TO_DO, code.address("nothing")))
    extension = (Word * 5)(
        5 * 8, _SHARDINGS_EXTENSION, 0, *map(addresses.__getitem__, _SHARDING_FUNCTIONS)
    )
    version = 3 * 8, 0, API_VERSION[0] | API_VERSION[1] << 32
    words = [ctypes.addressof(extension), *version, *(addresses[name] for name in FUNCTIONS)]
    table = (Word * (len(words) + 1))((len(words) + 1) * 8, *words)
    keep_for_good((extension, table))
    return ctypes.addressof(table)


def is_native(name: str) -> bool:
    return name in native().names or name in _NOTHING_TO_DO
