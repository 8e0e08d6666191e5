"""The special forms: what they cover, and what a failure among them says."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import shortcuts
import xlacore as xc
from support import ROOT
from xlacore.conformance import Outcome, Suite, read_baseline
from xlacore.conformance._cases import FormsCheck, Mismatch, all_cases
from xlacore.conformance._cases.forms import Plan, schedule
from xlacore.conformance._forms import Covering, Form, Scope
from xlacore.conformance._programs import Generator, dtypes


def run(id, backend):
    return all_cases()[id].make()(backend)


def test_a_covering_has_every_pair_and_every_triple_in_few_forms():
    covering, rows = Covering(), [{} for _ in range(130)]  # of 1,024
    for row, name in itertools.product(rows, "abcde"):
        row[name] = covering.choose(row, name, range(4))
    for size, count in ((2, 40), (3, 130)):
        for names in itertools.combinations("abcde", size):
            assert len({tuple(row[name] for name in names) for row in rows[:count]}) == 4**size


@pytest.mark.slow
def test_the_default_level_has_each_common_producer_in_each_rank():
    plan = Plan("stablehlo.slice")
    count = sum(part.size for part in schedule("stablehlo.slice") if not part.is_full)
    had = {(own["x"], own["rank"]) for own in map(plan.classes, range(count))}
    sources = "argument broadcast concatenate constant pad reshape reverse slice transpose"
    assert had >= set(itertools.product(sources.split(), "2345"))


@pytest.mark.slow
@pytest.mark.parametrize("label", ["add", "reduce", "scatter"])
def test_forms_keep_four_bits_though_numpy_computes_in_eight(label):
    scope, (s4,) = Scope(max_elements=64), dtypes("s4")
    forms = [Form(Generator(seed), f"stablehlo.{label}", s4, scope) for seed in range(40)]
    FormsCheck.of(forms)(xc.get_local_backend("interpreter"))


def test_a_form_is_the_same_whatever_was_built_before():
    first = Plan.__wrapped__("stablehlo.pad")
    texts = [str(first.form(index)) for index in range(40)]
    assert str(Plan.__wrapped__("stablehlo.pad").form(39)) == texts[39]
    assert len(set(texts)) == 40


@pytest.mark.parametrize(
    ("backend", "case", "words"),
    [
        ("pool_drops_nan", "reduce_window/f32/not_finite_in_pools", "reducer: maximum"),
        ("rounds_ties_away", "convert/f32/ties_to_bf16", "elements differ"),
        ("root_for_power", "power/f32/by_constants", "y: constant 0.5"),
        ("softmax_without_maximum", "xlacore.softmax/f32/ordinary", "values: ordinary: "),
        ("fails_on_a_stride", "slice/f32/forms_1", "no strides.*in stablehlo.slice.*stride: "),
    ],
)
def test_a_fault_in_a_special_form_is_caught_and_named(backend, case, words):
    with pytest.raises(Mismatch, match=words):
        for id in (id for id in all_cases() if id.startswith(case)):
            run(id, getattr(shortcuts, backend)())


def test_the_evidence_is_the_one_form_that_is_wrong():
    with pytest.raises(Mismatch) as caught:
        run("reduce_window/f32/not_finite_in_pools", shortcuts.pool_drops_nan())
    part = caught.value.part
    assert len(part.program.module.main.body.results) == len(part.forms[0].op.results)
    assert np.isnan(part.expected_values()[0]).sum() > np.isnan(caught.value.actual[0]).sum()


def test_a_refused_form_is_left_out_and_counted():
    check = all_cases()["slice/f32/forms_1"].make()
    check(shortcuts.refuses_a_stride())
    strided = [f for f in check.forms if any(map(shortcuts.is_strided, f.operations))]
    assert 0 < len(check.refusals) == len(strided) < len(check.forms)


@pytest.mark.slow
def test_the_form_that_crashes_is_named():
    with Suite("shortcuts:dies_on_a_stride") as suite:
        result = suite.run_case("slice/f32/forms_1")
    assert result.outcome is Outcome.CRASH
    assert result.detail.startswith("stablehlo.slice(")
    assert result.evidence["program"].count('"stablehlo.slice"') <= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "outcome"),
    [("maximum_drops_nan", Outcome.KNOWN_FAILURE), ("maximum_is_also_off", Outcome.FAIL)],
)
def test_a_known_failure_on_hard_values_excuses_no_other(backend, outcome):
    with Suite(f"shortcuts:{backend}") as suite:
        assert not suite.stale_entries()
        assert suite.run_case("maximum/f32/limits").outcome is Outcome.KNOWN_FAILURE
        assert suite.run_case("maximum/f32/forms_1").outcome is outcome


@pytest.mark.slow
def test_the_op_of_a_device_is_blamed_and_not_those_made_of_it(xlacore_command):
    ops = ["--case", "logistic/f32/edges,chlo.sinh/f32/ordinary", "--jobs", "1"]
    backend = "shortcuts:core_with_a_coarse_exponential"
    output = xlacore_command("conformance", backend, *ops, "--json", "r.json", exit_code=1)
    assert "the device's op stablehlo.exponential is to blame for 2 of the failures" in output
    evidence = json.loads(Path("r.json").read_text())["backends"][0]["results"][0]["evidence"]
    assert "stablehlo.logistic" in evidence["program"]
    assert "stablehlo.exponential" in evidence["device program"]
    assert "stablehlo.logistic" not in evidence["device program"]


@pytest.mark.slow
def test_the_quick_level_tests_each_op_of_a_device_that_decomposes():
    declared = shortcuts.core().supported_ops
    with Suite("shortcuts:core") as suite:
        ids = suite.case_ids(quick=True)
        results = list(suite.run([id for id in ids if all_cases()[id].op in declared]))
    assert {all_cases()[r.id].op for r in results if r.outcome is Outcome.PASS} == declared
    assert "scatter/f32/duplicates" not in ids
    assert "logistic/f32/ordinary" in ids  # and not a case of a million elements


def test_each_level_holds_the_one_before():
    with Suite("interpreter") as suite:
        levels = [set(suite.case_ids(**own)) for own in ({"quick": True}, {}, {"full": True})]
    assert levels[0] < levels[1] < levels[2]


def test_the_cases_in_a_report_of_the_last_release_are_still_there():
    (report,) = read_baseline(ROOT / "tests/stored/0.1.0/report.json").values()
    assert len(report) > 100
    assert report.keys() <= all_cases().keys()


def test_the_interpreter_passes_idioms_of_both_frameworks():
    cases = [case for case in all_cases().values() if case.op == "idiom"]
    assert {case.variant.partition("_")[0] for case in cases} == {"jax", "torch"}
    for case in cases[::4]:
        check = case.make()
        check(xc.get_local_backend("interpreter"))
