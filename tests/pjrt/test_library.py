import dataclasses

import numpy as np
import pytest

import xlacore as xc
from interop import aligned, cpu_library
from support import assert_same, build, compile_with, run
from xlacore.pjrt import PjrtBackend

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def library():
    return PjrtBackend.for_library(cpu_library(), options={"cpu_device_count": 2})


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "c8", xc.bfloat16])
def test_a_program_runs(library, dtype):
    data = GRID.astype(dtype) // 4 if dtype != "c8" else GRID.astype(dtype)
    result = run(library, lambda b, x: (x @ b.Transpose(x, (1, 0)), -x), data)
    assert_same(result, ((data @ data.T).astype(dtype), -data))


def test_it_has_the_librarys_devices_and_no_passes(library):
    assert (library.platform, library.device_count(), library.passes) == ("cpu", 2, ())


def test_replicas_communicate(library):
    executable = compile_with(
        build(lambda b, x: b.CrossReplicaSum(x), GRID), library, num_replicas=2
    )
    results = xc.execute_with_python_values_replicated(executable, [[GRID], [GRID * 2]])
    assert_same(tuple(results), (GRID * 3, GRID * 3))


def test_layouts_donation_and_inspection(library):
    columns = xc.Shape("f32[3,4]{0,1}")
    executable = compile_with(
        build(lambda b, x: x * x, GRID), library, argument_layouts=[columns], donated_arguments=[0]
    )
    source = aligned(GRID)
    result = executable.Execute([library.buffer_from_dlpack(source, copy=False)])
    assert_same((np.from_dlpack(result), source), (GRID * GRID, GRID))
    assert "multiply" in executable.get_hlo_modules()[0].to_string()
    assert executable.get_compiled_memory_stats().argument_size_in_bytes == GRID.nbytes


def test_python_cannot_be_called(library):
    xc.register_custom_call_target("negative", np.negative)
    with pytest.raises(xc.UnsupportedError, match="cannot call Python"):
        run(library, lambda b, x: b.CustomCall("negative", [x], b.GetShape(x)), GRID)


def test_one_library_serves_several_backends(library):
    other = PjrtBackend.for_library(cpu_library(), platform="acme", options={"cpu_device_count": 3})
    buffer = library.buffer_from_pyval(GRID).copy_to_device(other.devices()[2])
    assert str(buffer.device()) == "acme:2"
    assert_same(buffer.to_py(), GRID)


def test_what_is_not_a_library(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    for path, options, cause in [
        (tmp_path / "absent.so", {}, "there is no PJRT library at"),
        (tmp_path / "text.so", {}, "cannot start the PJRT library .*text.so"),
        (np._core._multiarray_umath.__file__, {}, "GetPjrtApi not found"),
        (tmp_path / "text.so", {"devices": [0.5]}, "the option devices cannot be"),
    ]:
        with pytest.raises(xc.BackendError, match=cause):
            PjrtBackend.for_library(path, options=options)


def with_cpu_flags(**flags):
    def run_pass(module):
        return dataclasses.replace(module, attributes={"xlacore.cpu_flags": flags})

    return [run_pass]


def test_the_flags_of_a_pass_yield_to_the_users(tmp_path):
    backend = PjrtBackend.for_cpu(passes=with_cpu_flags(xla_cpu_prefer_vector_width="wide"))
    computation = build(lambda b, x: -x, GRID)
    with pytest.raises(xc.CompileError, match="xla_cpu_prefer_vector_width"):
        computation.Compile(backend=backend)
    own = {"xla_cpu_prefer_vector_width": 128}
    assert_same(compile_with(computation, backend, xla_options=own)(GRID), -GRID)


def test_the_flags_of_a_pass_do_not_reach_a_library():
    backend = PjrtBackend.for_library(cpu_library(), passes=with_cpu_flags(xla_cpu_unknown=1))
    assert_same(run(backend, lambda b, x: -x, GRID), -GRID)
