"""The suite, one module for each family of cases."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

from xlacore.conformance._cases import (
    collectives,
    control,
    elementwise,
    forms,
    identities,
    idioms,
    large_control,
    large_movement,
    large_products,
    large_reductions,
    models,
    numerical,
    op_pairs,
    runtime,
    sweeps,
    transfers,
    variants,
)
from xlacore.conformance._cases._case import (
    REPLICAS,
    Case,
    Check,
    GoldenCheck,
    Mismatch,
    ProgramCheck,
)
from xlacore.conformance._cases._forms_check import FormsCheck
from xlacore.conformance._cases._testdata import upstream_cases
from xlacore.ir import BY_NAME
from xlacore.passes import Capabilities

_BASIC = (elementwise, control, numerical, collectives, runtime)
_LARGE = (large_movement, large_reductions, large_products, large_control)
_EXTENDED = (sweeps, *_LARGE, op_pairs, identities, models, idioms, transfers, forms)
_QUICK_EDGES = ("add", "dot_general", "reduce", "transpose")
_QUICK_VARIANTS = ("accuracy", "duplicates", "in_place", "many_turns", "chains")


@functools.cache
def all_cases() -> dict[str, Case]:
    """Return every case by its id. Listing them builds no program."""
    return {case.id: case for case in listed_cases()}


def listed_cases() -> Iterator[Case]:
    yield from variants.CASES
    for family in _BASIC:
        yield from family.cases()
    for family in _EXTENDED:
        yield from (dataclasses.replace(case, is_extended=True) for case in family.cases())


def quick_ids(cases: Mapping[str, Case], device: Capabilities) -> list[str]:
    """Return one case of each op, in f32 where it takes that, and a few of each further kind."""

    def rank(case: Case) -> tuple[bool, ...]:
        named = (case.dtype, case.variant.rpartition("_to_")[2])  # a conversion names its result
        is_held = all(device.has_dtype(BY_NAME[name].dtype) for name in named if name in BY_NAME)
        return not is_held, case.is_open, case.is_extended, case.dtype != "f32", case.dtype != "s32"

    chosen = {case.op: case.id for case in sorted(cases.values(), key=rank)[::-1]}
    return [id for id, case in cases.items() if id == chosen[case.op] or _is_quick(case, device)]


def _is_quick(case: Case, device: Capabilities) -> bool:
    # A large case of an op that is decomposed would take as long as all the others.
    is_decomposed = device.decompose and "." in case.op and not device.has_op(case.op)
    if case.dtype != "f32" or case.needs_devices or is_decomposed:
        return False
    is_edge = case.variant == "edges" and case.op.partition(".")[2] in _QUICK_EDGES
    return case.op in ("model", "runtime") or case.variant in _QUICK_VARIANTS or is_edge
