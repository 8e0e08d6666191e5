"""Each limit lets through what it states, and refuses what is just or far beyond."""

import pytest

import xlacore as xc
from support import assert_same
from texts import READABLE, V, X, main
from xlacore.formats._writing import write_program

NEGATE = f"%r = stablehlo.negate %x : {V}"


def regions(depth):
    body = '%r = "stablehlo.case"(%i) ({\n' * (depth - 1) + NEGATE
    body += f"\nstablehlo.return %r : {V} }}) : (tensor<i32>) -> {V}" * (depth - 1)
    return main(f"%i = stablehlo.constant dense<0> : tensor<i32>\n{body}")


def calls(depth):
    names = [*(f"g{index}" for index in range(1, depth)), "main"]
    bodies = [NEGATE, *(f"%r = call @{name}(%x) : ({V}) -> {V}" for name in names)]
    return "".join(main(body, name=name) for name, body in zip(names, bodies, strict=False))


def hlo_calls(depth):
    roots = ["negate(x)", *(f"call(x), to_apply=g{index}" for index in range(depth - 1))]
    return "HloModule m\n" + "".join(
        f"g{index} {{ x = f32[2] parameter(0)\n ROOT r = f32[2] {root} }}\n"
        for index, root in enumerate(roots)
    )


def tuples(depth):
    """The list of parameters is one level."""
    type = "tuple<" * (depth - 1) + V + ">" * (depth - 1)
    return main("", f"%r: {type}", type)


def hlo_tuples(depth):
    return f"ENTRY e {{ ROOT x = {'(' * (depth - 1)}f32[2]{')' * (depth - 1)} parameter(0) }}"


def attributes(depth):
    return main(NEGATE.replace("%x", f"%x {{note = {'[' * depth}1{']' * depth}}}"))


def iota(sizes):
    return main(f"%r = stablehlo.iota dim = 0 : tensor<{sizes}xf32>", result=f"tensor<{sizes}xf32>")


@pytest.mark.parametrize(
    ("nest", "limit"),
    [(regions, 100), (calls, 100), (hlo_calls, 100), (attributes, 32)],
)
def test_nesting(backend, nest, limit):
    assert_same(xc.loads(nest(limit)).Compile(backend=backend)(X), -X)
    with pytest.raises(xc.LoadError, match=f"may nest {limit} deep"):
        xc.loads(nest(limit + 1))


@pytest.mark.parametrize("nest", [tuples, hlo_tuples])
def test_nested_tuples(backend, nest):
    value = X
    for _ in range(63):
        value = (value,)
    assert_same(xc.loads(nest(64)).Compile(backend=backend)(value), value)
    with pytest.raises(xc.LoadError, match="may nest 64 deep"):
        xc.loads(nest(65))


@pytest.mark.parametrize("nest", [regions, calls, hlo_calls, tuples, hlo_tuples, attributes])
def test_nesting_that_would_fill_a_stack(nest):
    with pytest.raises(xc.LoadError, match=r"may nest \d+ deep"):
        xc.loads(nest(1500))


def test_recursion_through_another_function():
    text = calls(3).replace(NEGATE, f"%r = call @g2(%x) : ({V}) -> {V}")
    with pytest.raises(xc.UnsupportedError, match=r"recursive calls \(g2 -> g1 -> g2\)"):
        xc.loads(text)


@pytest.mark.parametrize(
    "text",
    [
        iota(f"{2**32}x{2**31}"),
        iota(f"0x{2**62}x4"),
        f"ENTRY e {{ ROOT r = f32[{2**32},{2**31}] iota(), iota_dimension=0 }}",
    ],
)
def test_a_count_of_elements_that_overflows(text):
    with pytest.raises(xc.LoadError, match="too large|overflow"):
        xc.loads(text)


def test_arrays_that_exceed_memory(backend, xlacore_command):
    with pytest.raises(xc.UnsupportedError, match="is too large for"):
        xc.loads(iota(2**44)).Compile(backend=backend)
    text = main("", f"%r: tensor<{2**44}xf32>", f"tensor<{2**44}xf32>")
    output = xlacore_command("run", "-", "--random-inputs", 0, stdin=text, exit_code=2)
    assert "do not fit in this machine's" in output


@pytest.mark.parametrize("format", READABLE)
def test_a_chain_longer_than_pythons_stack(format):
    chain = "".join(f"%{i + 1} = stablehlo.negate %{i} : {V}\n" for i in range(1500))
    text = main(chain + NEGATE.replace("%x", "%1500"), f"%0: {V}")
    loaded = xc.loads(write_program(xc.loads(text).computation, format))
    assert_same(loaded.Compile(backend="interpreter")(X), -X)
