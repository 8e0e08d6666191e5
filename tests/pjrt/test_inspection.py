import pytest

import xlacore as xc
from support import build, compile_with

PROGRAM = build(lambda b, x: b.Tanh(x) + x, "f32[8]", name="bump")


def test_an_executable_tells_what_xla_made():
    executable = compile_with(PROGRAM, "cpu", donated_arguments=[0])
    (module,) = executable.get_hlo_modules()
    assert module.to_string().startswith("HloModule bump")
    assert "fusion" in module.to_string()
    assert executable.cost_analysis()["flops"] == 8
    stats = executable.get_compiled_memory_stats()
    assert (
        stats.argument_size_in_bytes
        == stats.output_size_in_bytes
        == stats.alias_size_in_bytes
        == 32
    )


def test_code_size_grows_with_the_program():
    small = build(lambda b, x: x + x, "f32[8]").Compile(backend="cpu")
    large = build(lambda b, x: b.Lgamma(x), "f32[8]").Compile(backend="cpu")
    assert 0 < small.SizeOfGeneratedCodeInBytes() < large.SizeOfGeneratedCodeInBytes()


def test_flags_reach_xla_or_are_refused(tmp_path):
    compile_with(
        PROGRAM, "cpu", xla_dump_to=tmp_path / "new", xla_options={"xla_dump_hlo_as_proto": True}
    )
    dumps = list((tmp_path / "new").glob("*before_optimizations.hlo.pb"))
    assert xc.load(dumps[0]).GetProgramShape() == PROGRAM.GetProgramShape()
    with pytest.raises(xc.CompileError, match="xla_no_such_flag"):
        compile_with(PROGRAM, "cpu", xla_options={"xla_no_such_flag": 1})
    with pytest.raises(xc.ArgumentError, match="cannot dump to"):
        compile_with(PROGRAM, "cpu", xla_dump_to=dumps[0])
