"""Our shape rules against StableHLO's verifier, on valid ops and on mutations of them."""

import dataclasses
import functools
import random
import re

import numpy as np
import pytest

import xlacore as xc
from xlacore import ir
from xlacore._jaxlib import _mlir
from xlacore.conformance._cases import all_cases
from xlacore.ir._definition import DEFINITIONS
from xlacore.passes import NEWER_OPS
from xlacore.pjrt import jaxlib_has_quirk

MUTATIONS_PER_OP = 120
DTYPES = [np.dtype(name) for name in ("bool", "int32", "uint8", "float32", "float64", "complex64")]

ZERO = "%c = stablehlo.constant dense<0.0> : tensor<f32> stablehlo.return %c : tensor<f32>"

# Constraints of the spec that the verifier does not check, by the words of our message.
UNVERIFIED = (
    "an input and its initial value must have one element type",
    "an input and its updates must have one element type",
    "the source and the initial value must have one element type",
    "an operand that holds sizes needs dimensions",
    "cannot be compared as",
    "FFT of lengths",
    "precision_config needs 2 entries",
    "rng_bit_generator: the state of",
    "use_global_device_ids needs a positive channel_id",
    "the indices must have signed or unsigned elements, but is pred",
)
UNVERIFIED_IN = {
    "stablehlo.dynamic_conv": ("must be positive", "one for each spatial axis"),
    "stablehlo.reduce_scatter": ("equal parts",),
    "stablehlo.scatter": ("-> (f64[]), but has (f32[], f32[]) -> (f32[])",),  # no promotion
}
# These are written in a form that cannot hold a wrong value.
UNPRINTABLE = re.compile(r"called_computations|(input|kernel|output)_.*_dimensions?")


def without_plain_cases():
    """Return a program with the ops whose cases use outer values, or need the host."""
    return xc.loads(
        """func.func @main(%p: tensor<i1>, %i: tensor<i32>, %t: !stablehlo.token) -> !stablehlo.token {
      %x, %fed = "stablehlo.infeed"(%t) : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
      %a = "stablehlo.if"(%p) ({ ZERO }, { ZERO }) : (tensor<i1>) -> tensor<f32>
      %b = "stablehlo.case"(%i) ({ ZERO }, { ZERO }) : (tensor<i32>) -> tensor<f32>
      %q, %y = stablehlo.while(%going = %p, %z = %x) : tensor<i1>, tensor<2xf32>
        cond { stablehlo.return %going : tensor<i1> }
        do { stablehlo.return %going, %z : tensor<i1>, tensor<2xf32> }
      %sent = "stablehlo.outfeed"(%y, %a, %b, %fed) : (tensor<2xf32>, tensor<f32>, tensor<f32>, !stablehlo.token) -> !stablehlo.token
      return %sent : !stablehlo.token }""".replace("ZERO", ZERO)
    )


@functools.cache
def examples():
    found = {op.name: [op] for op in without_plain_cases().computation.main.body.operations}
    for case in all_cases().values():
        is_wanted = case.dtype in ("f32", "s32", "c64", "u32") and not case.is_extended
        if is_wanted and hasattr(trial := case.make(), "program"):
            for op in trial.program.module.main.body.operations:
                if not any(region.captures for region in op.regions):
                    found.setdefault(op.name, []).append(op)
    return found


def mutated(rng, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + rng.choice([-2, -1, 1, 1, 2])
    if isinstance(value, ir.TensorType):
        if rng.random() < 0.3:
            return value.with_dtype(rng.choice(DTYPES))
        return value.with_dims(map(abs, mutated(rng, value.dims)))
    if not isinstance(value, tuple):
        return value
    items, style = list(value), rng.random()
    if not items or style < 0.15:
        return (*items, items[-1] if items else 1)
    index = rng.randrange(len(items))
    if style < 0.3:
        return tuple(items[:index] + items[index + 1 :])
    items[index] = mutated(rng, items[index])
    return tuple(items)


def mutation_of(rng, op):
    """Change one operand type or attribute, and give the op the results that we then infer."""
    types, attributes = [operand.type for operand in op.operands], dict(op.attributes)
    names = [
        name
        for name, value in attributes.items()
        if isinstance(value, int | tuple) and not UNPRINTABLE.fullmatch(name)
    ]
    if names and (not types or rng.random() < 0.6):
        name = rng.choice(names)
        attributes[name] = mutated(rng, attributes[name])
    elif types:
        old = rng.choice(types)
        new, everywhere = mutated(rng, old), rng.random() < 0.4
        index = types.index(old)
        types = [new if i == index or (everywhere and t == old) else t for i, t in enumerate(types)]
    definition = DEFINITIONS[op.name]
    op = dataclasses.replace(
        op, operands=tuple(map(ir.Value, types)), attributes=definition.complete(attributes, types)
    )
    try:
        return dataclasses.replace(
            op, results=tuple(map(ir.Value, definition.infer_again(op)))
        ), None
    except xc.ShapeError as error:
        return op, str(error)


def verifier_says(op):
    body = ir.Region(op.operands, (op,), op.results)
    module = ir.Module(
        "m", ir.Function("main", body), (None,) * len(op.operands), (None,) * len(op.results)
    )
    try:
        _mlir.parse(ir.to_stablehlo(module))
    except xc.LoadError as error:
        return str(error)
    return None


@pytest.mark.parametrize("name", sorted(ir.OP_NAMES))
def test_we_accept_and_reject_what_the_verifier_does(name):
    ops = examples()[name]
    if name in NEWER_OPS and jaxlib_has_quirk("lacks_exp2_fma_log2"):
        assert "unregistered" in verifier_says(ops[0])
        return
    rng, disagreements = random.Random(name), []
    for _ in range(MUTATIONS_PER_OP):
        try:
            op, ours = mutation_of(rng, rng.choice(ops))
        except xc.XlaError:  # the attribute itself is malformed, and could not even be printed
            continue
        if (
            op.attributes.get("replica_groups") == () and "all_to_all" in name
        ):  # the verifier crashes
            assert ours
            continue
        theirs = verifier_says(op)

        unverified = (*UNVERIFIED, *UNVERIFIED_IN.get(name, ()))
        if bool(ours) != bool(theirs) and not (ours and any(text in ours for text in unverified)):
            disagreements.append(f"{op} {dict(op.attributes)}\n  ours: {ours}\n  theirs: {theirs}")
    assert not disagreements, "\n".join(disagreements[:3])
