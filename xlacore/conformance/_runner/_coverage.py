"""Which cases suit what a backend declares, and what a run has left untested."""

import collections
from collections.abc import Iterable

import numpy as np

from xlacore._support import UnsupportedError
from xlacore.conformance._cases import REPLICAS, Case, Check, FormsCheck, all_cases
from xlacore.conformance._oracles import op_names
from xlacore.conformance._reports import CaseResult, Outcome
from xlacore.conformance._runner._targets import Target, start
from xlacore.ir import BY_DTYPE, BY_NAME, ELEMENTWISE_OP_NAMES
from xlacore.passes import Capabilities, narrower_types
from xlacore.runtime import Backend

_RARE_DTYPES = ("s2", "u2", "s4", "u4", "u16", "f8e4m3fn", "f8e5m2", "c128")
_IN_ALL_DTYPES = op_names("add compare constant dot_general fft multiply select")
_ONLY_IN_F32 = ("after_", "edges_transposed", "long_", "many_lines", "millions", "size_one")
_PRODUCERS = "concatenate convert gather max multiply negate reverse stride subtract".split()
"""The special forms have these before each op, so the pairs of ops add little."""
_COMMON_PRODUCERS = op_names("broadcast_in_dim concatenate constant reshape slice transpose")


def capabilities_of(backend: Backend) -> Capabilities:
    return backend._capabilities or Capabilities(backend.supported_ops, backend._dtypes)


def declarations(target: Target) -> Capabilities:
    """Return the backend's lists of ops and dtypes, in a form that can leave its process."""
    backend = start(target)
    ops, dtypes = backend.supported_ops, backend._dtypes
    return Capabilities(
        None if ops is None else frozenset(ops),
        None if dtypes is None else frozenset(map(np.dtype, dtypes)),
        decompose=capabilities_of(backend).decompose,
    )


def is_wanted(case: Case, declared: Capabilities) -> bool:
    has_op = case.op in (declared.ops or ())
    return not case.is_optional or (has_op and _lists(declared, case.dtype))


def is_usual(case: Case, declared: Capabilities) -> bool:
    """Whether the default level has it. Most ops get a rare dtype only if the backend lists it."""
    is_rare = case.dtype in _RARE_DTYPES and "." in case.op and case.op not in _IN_ALL_DTYPES
    is_repeat = case.dtype != "f32" and case.variant.startswith(_ONLY_IN_F32)
    is_left = case.is_full or is_repeat or case.variant.removeprefix("after_") in _PRODUCERS
    is_left |= _is_redundant(case, declared)
    return not is_left and (not is_rare or _lists(declared, case.dtype))


def _is_redundant(case: Case, declared: Capabilities) -> bool:
    """Whether the backend gets special forms or a sweep that hold all that the case tries."""
    is_plain = case.variant in ("ordinary", "edges_of_widths")
    is_plain |= case.variant == "edges" and case.op in ELEMENTWISE_OP_NAMES
    if not is_plain or case.dtype in ("f32", "s32") or not declared.has_dtype(np.dtype("f4")):
        return False
    has_forms = declared.decompose or all(map(declared.has_op, _COMMON_PRODUCERS))
    variants = ["forms_1"] * has_forms + ["sweep"] * (case.variant == "ordinary")
    others = (all_cases().get(case.id.removesuffix(case.variant) + own) for own in variants)
    return any(other and not other.is_full for other in others)


def affordable(case: Case, check: Check, device: Capabilities) -> Check:
    """Leave out the large special forms whose op is decomposed, which can take minutes each."""
    if not device.decompose or not isinstance(check, FormsCheck) or "forms_" not in case.variant:
        return check
    kept = [f for f in check.forms if not f.is_large or all(map(device.runs, f.operations))]
    return check if len(kept) in (0, len(check.forms)) else check.of(kept, check.styles)


def refuse_if_narrowed(case: Case, device: Capabilities) -> None:
    """The cases of the narrower dtype test what the device does under ``narrow=true``."""
    narrowed = {BY_DTYPE[dtype].name for dtype in narrower_types(device) if device.narrow}
    if found := narrowed & {case.dtype, case.variant.rpartition("_to_")[2]}:
        raise UnsupportedError(f"narrow=true computes {min(found)} in a narrower dtype")


def _lists(declared: Capabilities, dtype_name: str) -> bool:
    return BY_NAME[dtype_name].dtype in (declared.dtypes or ())


def out_of_reach(target: Target, ops_for_several_devices: Iterable[str]) -> dict[str, str]:
    """Return the ops that need more than the backend's word to be tested, with what they need."""
    backend = start(target, several_devices=True)
    needs = {"stablehlo.custom_call": "a target that the suite knows"}
    if backend.local_device_count() < REPLICAS:
        needs |= dict.fromkeys(ops_for_several_devices, f"{REPLICAS} devices")
    return needs


def gaps(
    declared: Capabilities, needs: dict[str, str], outcomes: Iterable[tuple[Case, CaseResult]]
) -> tuple[list[str], list[str]]:
    """Return what a whole run never tested: first what fails the run, then what does not."""
    tried: dict[str, dict[str, bool]] = collections.defaultdict(dict)
    for case, result in outcomes:
        has_run = result.outcome is not Outcome.UNSUPPORTED
        tried[case.op][case.dtype] = tried[case.op].get(case.dtype, False) or has_run
    untested: dict[str | None, list[str]] = collections.defaultdict(list)
    partly = []
    for op in sorted(declared.ops or ()):
        missed = [d for d, has_run in tried[op].items() if not has_run and _lists(declared, d)]
        if not any(tried[op].values()):
            untested[needs.get(op)].append(op)
        elif missed:
            partly.append(f"{op} was never tested in {', '.join(missed)}")
    never = ", ".join(untested.pop(None, ()))
    notes = [f"not tested for lack of {n}: {', '.join(ops)}" for n, ops in untested.items()]
    return [f"declared, but never tested: {never}"] if never else [], notes + partly
