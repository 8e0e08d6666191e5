"""Build or load a tensor program, compile it on a backend chosen by name, and run it."""

from ml_dtypes import bfloat16

from xlacore import ir, passes
from xlacore.builder import ComputationBuilder
from xlacore.builder._op import XlaOp
from xlacore.builder._records import (
    ConvolutionDimensionNumbers,
    CurrentSourceInfoMetadata,
    DotDimensionNumbers,
    FftType,
    GatherDimensionNumbers,
    GetDotDimensionsFromLists,
    GetPaddingConfigFromTriples,
    OpMetadata,
    OpSharding,
    PaddingConfig,
    PaddingConfigDimension,
    PaddingType,
    PrecisionConfig,
    RandomAlgorithm,
    ReplicaGroup,
    ScatterDimensionNumbers,
)
from xlacore.computation import Computation, load, loads
from xlacore.ir._dtypes import (
    DTYPE_TO_XLA_ELEMENT_TYPE,
    XLA_ELEMENT_TYPE_TO_DTYPE,
    PrimitiveType,
    dtype_to_etype,
)
from xlacore.ir._errors import (
    ArgumentError,
    BackendError,
    CompileError,
    ExecutionError,
    LoadError,
    ShapeError,
    UnsupportedError,
    XlaError,
    XlaTypeError,
)
from xlacore.ir._shape import ProgramShape, Shape, shape_from_pyval
from xlacore.runtime._backend import Backend
from xlacore.runtime._buffer import Buffer
from xlacore.runtime._custom_calls import bind_custom_call, register_custom_call_target
from xlacore.runtime._device import Device, DeviceAssignment
from xlacore.runtime._dlpack import SupportsDeviceArrays
from xlacore.runtime._executable import Executable
from xlacore.runtime._helpers import (
    execute_with_python_values,
    execute_with_python_values_replicated,
    transfer_from_outfeed,
    transfer_to_infeed,
    xla_platform_names,
)
from xlacore.runtime._hooks import hookimpl
from xlacore.runtime._inspection import HloModule, MemoryStats, SupportsInspection
from xlacore.runtime._known_failures import KnownFailure
from xlacore.runtime._loading import load_executable
from xlacore.runtime._options import CompileOptions
from xlacore.runtime._registry import (
    BackendStatus,
    get_local_backend,
    list_backends,
    register_local_backend_factory,
)
from xlacore.runtime._saving import SupportsSerialization

__all__ = [
    "DTYPE_TO_XLA_ELEMENT_TYPE",
    "XLA_ELEMENT_TYPE_TO_DTYPE",
    "ArgumentError",
    "Backend",
    "BackendError",
    "BackendStatus",
    "Buffer",
    "CompileError",
    "CompileOptions",
    "Computation",
    "ComputationBuilder",
    "ConvolutionDimensionNumbers",
    "CurrentSourceInfoMetadata",
    "Device",
    "DeviceAssignment",
    "DotDimensionNumbers",
    "Executable",
    "ExecutionError",
    "FftType",
    "GatherDimensionNumbers",
    "GetDotDimensionsFromLists",
    "GetPaddingConfigFromTriples",
    "HloModule",
    "KnownFailure",
    "LoadError",
    "MemoryStats",
    "OpMetadata",
    "OpSharding",
    "PaddingConfig",
    "PaddingConfigDimension",
    "PaddingType",
    "PrecisionConfig",
    "PrimitiveType",
    "ProgramShape",
    "RandomAlgorithm",
    "ReplicaGroup",
    "ScatterDimensionNumbers",
    "Shape",
    "ShapeError",
    "SupportsDeviceArrays",
    "SupportsInspection",
    "SupportsSerialization",
    "UnsupportedError",
    "XlaError",
    "XlaOp",
    "XlaTypeError",
    "bfloat16",
    "bind_custom_call",
    "dtype_to_etype",
    "execute_with_python_values",
    "execute_with_python_values_replicated",
    "get_local_backend",
    "hookimpl",
    "ir",
    "list_backends",
    "load",
    "load_executable",
    "loads",
    "passes",
    "register_custom_call_target",
    "register_local_backend_factory",
    "shape_from_pyval",
    "transfer_from_outfeed",
    "transfer_to_infeed",
    "xla_platform_names",
]
