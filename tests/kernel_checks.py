"""Checks for `cpu`'s generated kernels, which these helpers put in at any size."""

import ctypes
import functools
import mmap

import jax
import numpy as np
import pytest

import xlacore as xc
from xlacore import ir, passes
from xlacore._native import MACHINE_CODE, compile_object, load_object
from xlacore.ir import leaves
from xlacore.passes._simplify import restore_chlo
from xlacore.pjrt import PjrtBackend, Processor
from xlacore.pjrt._cpu import machine_kernel_of
from xlacore_cpu._kernels import (
    _convolutions,
    _dots,
    _generation,
    _maps,
    _pools,
    _reductions,
    _scans,
    _sorts,
    attention,
    products,
    rows,
    scans,
    sorting,
)
from xlacore_cpu._kernels.llvm import Target, target_for

AARCH64 = Processor("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
# LLVM splits a vector that is wider than the processor's, so each of these runs anywhere.
TARGETS = {
    128: Target(128, 32, False, 3),
    256: Target(256, 16, False, 2),
    512: Target(512, 32, target_for(Processor.host(), 1).has_avx512, 2),
}
FLOORS = [
    (_convolutions, "MIN_PRODUCTS"),
    (_dots, "MIN_MATRIX"),
    (_dots, "MIN_PRODUCTS"),
    (_dots, "MIN_TERMS"),
    (_dots, "MIN_TINY_PRODUCTS"),
    (_maps, "MIN_ELEMENTS"),
    (_maps, "MIN_POWERS"),
    (_pools, "MIN_TAPS"),
    (_reductions, "MIN_ELEMENTS"),
    (attention._planning, "MIN_PRODUCTS"),
    (attention._writer, "MIN_PRODUCTS_FOR_A_THREAD"),
    (_scans, "MIN_ELEMENTS"),
    (_sorts, "MIN_ELEMENTS"),
    (scans._planning, "MIN_CONTIGUOUS"),
    (scans._planning, "MIN_ELEMENTS_FOR_A_THREAD"),
    (scans._writer, "MIN_ELEMENTS_TO_PREFETCH"),
    (sorting._writer, "MIN_ELEMENTS_FOR_A_LARGE_BLOCK"),
    (sorting._writer, "MIN_ELEMENTS_FOR_A_THREAD"),
    (products._schedule, "MIN_CYCLES_FOR_A_THREAD"),
    (rows._planning, "MIN_LANES_IN_USE"),
    (rows._schedule, "MIN_CYCLES_FOR_A_THREAD"),
]
"""The sizes below which a kernel, or a second thread, does not pay."""
_NO_ACCESS = 0


def drawn(generator, shape, dtype=np.float32, hard=False):
    """Return small whole numbers, whose sums are exact in any order. `hard` adds special values."""
    x = generator.integers(-4, 5, shape).astype(np.float64)
    if hard and jax.numpy.issubdtype(dtype, np.floating):
        specials = generator.choice([np.nan, np.inf, -np.inf, -0.0, -0.0, 0.0], shape)
        x = np.where(generator.random(shape) < 3 / max(x.size, 12), specials, x)
    return (np.abs(x) if np.dtype(dtype).kind == "u" else x).astype(dtype)


def computation_of(function, *arrays):
    with jax.enable_x64():
        exported = jax.export.export(jax.jit(function, keep_unused=True))(*arrays)
    return xc.loads(exported.mlir_module_serialized)


def with_kernels(computation, target):
    """Return the program with kernels wherever they can be."""
    module = restore_chlo(computation.computation)
    module = passes.canonicalize(passes.inline_calls(module))
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in FLOORS:
            patch.setattr(owner, name, 1e-9 if name == "MIN_LANES_IN_USE" else 1)
        module = _generation.with_kernels(module, target)
    ir.verify(module)
    return module


def kernel_calls(module):
    calls = (op for op in module.walk() if op.name == "stablehlo.custom_call")
    return [op for op in calls if op.attributes["call_target_name"].startswith(MACHINE_CODE)]


def kernel_names(module):
    return [machine_kernel_of(op).name for op in kernel_calls(module)]


@functools.cache
def _plain_xla():
    return PjrtBackend.for_cpu(passes=passes.xla_fixes())


def check(function, *arrays, bits=512, kernels=None, rtol=0.0, atol=0.0, against_jax=False):
    """Compare with the interpreter, and run each kernel between guard pages. Return the program.

    `kernels` lists the names of those that are expected, in order. By default there must be some,
    and with ``...`` there may be none.
    """
    computation = computation_of(function, *arrays)
    module = with_kernels(computation, TARGETS[bits])
    if kernels is not ...:
        assert kernel_names(module) == kernels if kernels is not None else kernel_names(module)
    for op in kernel_calls(module):
        check_bounds(op)
    actual = leaves(xc.Computation(module).Compile(backend=_plain_xla())(*arrays))
    oracles = [leaves(computation.Compile(backend="interpreter")(*arrays))]
    if against_jax:
        with jax.enable_x64():
            oracles.append(jax.tree.leaves(jax.jit(function)(*arrays)))
    for number, expected in enumerate(oracles):
        for own, other in zip(actual, map(np.asarray, expected), strict=True):
            assert (own.dtype, own.shape) == (other.dtype, other.shape)
            own, other = own.astype(np.float64), other.astype(np.float64)
            np.testing.assert_allclose(own, other, rtol=rtol, atol=atol)
            if not (rtol or atol or number):
                zeros = other == 0
                np.testing.assert_array_equal(np.signbit(own[zeros]), np.signbit(other[zeros]))
    return module


def check_compiles_for_aarch64(function, *arrays):
    module = with_kernels(computation_of(function, *arrays), target_for(AARCH64, 2))
    assert kernel_calls(module)
    for op in kernel_calls(module):
        code = compile_object(machine_kernel_of(op).assembly, AARCH64)
        assert int.from_bytes(code[18:20], "little") == 183  # ELF's number for the machine


def check_bounds(op):
    """Run a kernel with each array against a page that it may not touch, before and then after.

    What it writes must not depend on what its results and its scratch memory held.
    """
    kernel = machine_kernel_of(op)
    library = load_object(compile_object(kernel.assembly), ["kernel"])
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 2)
    function, outcomes = signature(library.address("kernel")), []
    types = [value.type for value in op.results[: -1 if kernel.scratch_bytes else None]]
    for at_end, filler in ((False, 0x01), (True, 0xFF)):
        generator = np.random.default_rng(0)
        operands = [drawn(generator, x.type.dims, x.type.dtype) for x in op.operands]
        blanks = [np.full(type.size * type.dtype.itemsize, filler, np.uint8) for type in types]
        scratch = np.full(kernel.scratch_bytes + -kernel.scratch_bytes % 64, filler, np.uint8)
        *arrays, scratch = (_guarded(x, at_end) for x in (*operands, *blanks, scratch))
        addresses = np.array([x.ctypes.data for x in arrays], np.uintp)
        for task in range(kernel.tasks):
            function(addresses.ctypes.data, scratch.ctypes.data, task, task - 1 if at_end else -1)
        outcomes.append([x.tobytes() for x in arrays])
    library.close()
    assert outcomes[0] == outcomes[1]


def _guarded(array, at_end):
    data, page = np.frombuffer(np.asarray(array).tobytes(), np.uint8), mmap.PAGESIZE
    room = len(data) + -len(data) % page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for guard in (memory.ctypes.data, memory.ctypes.data + page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), page, _NO_ACCESS) == 0
    start = page + (room - len(data)) * at_end
    memory[start : start + len(data)] = data
    return memory[start : start + len(data)]
