"""Each shape of change, through the real search, on replayed noise."""

import random

import pytest

from benchmarks import accuracy
from benchmarks.simulation import ReplaySampler, World, position, releases, simulate
from wheelbisect.analysis.verdict import cell_verdicts, judge
from wheelbisect.model import OutOfTimeError

SLICE = 4
both_modes = pytest.mark.parametrize("bisect", [True, False], ids=["bisect", "grid"])


def run(effects, bisect=True, **options):
    """`effects` is what each release of `a` does to the first of five cases."""

    def effect(versions, case):
        planted = effects[position(versions["a"])]
        return planted if case == "case0" or planted == "uninstallable" else 1

    world = World({"a": releases(len(effects))}, effect, cases=5)
    return simulate(world, random.Random(1), bisect, **options)


def named(outcome):
    return {(f.kind, f.metric, position(f.before), position(f.after)) for f in outcome.findings}


@both_modes
@pytest.mark.parametrize(
    ("effects", "expected", "verdict"),
    [
        ([1] * 8, set(), "clean"),
        ([1] * 4 + [1.02] * 4, set(), "clean"),
        ([1] * 3 + [0.5] * 5, {("faster", "steady", 2, 3)}, "clean"),
        (
            [1, 2, 4] + [4] * 17,
            {("slower", "steady", 0, 1), ("slower", "steady", 1, 2)},
            "regression",
        ),
        ([1, 0.5, 0.7, 0.7], {("faster", "steady", 0, 1), ("slower", "steady", 1, 2)}, "clean"),
        ([1] * 5 + [{"cold": 2}] * 6, {("slower", "cold", 4, 5)}, "regression"),
        ([1] * 5 + [{"first": 9, "cold": 1}] * 6, {("slower", "first", 4, 5)}, "regression"),
        ([1] * 7 + [{"memory": 3}] * 4, {("more-memory", "memory", 6, 7)}, "regression"),
        (
            [1] * 4 + ["timeout"] * 3 + [1] * 4,
            {("fails", "steady", 3, 4), ("fixed", "steady", 6, 7)},
            "regression",
        ),
        (
            [1] * 8 + [2] + ["crashed"] * 7,
            {("slower", "steady", 7, 8), ("fails", "steady", 8, 9)},
            "regression",
        ),
        ([1] * 7 + ["uninstallable"], set(), "inconclusive"),
        (["uninstallable", 1, 1, 2], {("slower", "steady", 2, 3)}, "regression"),
    ],
)
def test_shape(effects, expected, verdict, bisect):
    outcome = run(effects, bisect)
    assert (named(outcome), outcome.verdict) == (expected, verdict)


@pytest.mark.parametrize(("axes", "most"), [("a", 10), ("ab", 30)])
def test_releases_that_all_crash_are_bisected_not_walked(axes, most):
    def effect(versions, case):
        return "crashed" if position(versions["a"]) >= 17 else 1

    world = World({package: releases(40) for package in axes}, effect, cases=1)
    outcome = simulate(world, random.Random(1))
    assert named(outcome) == {("fails", "steady", 16, 17)}
    assert outcome.environments <= most


@both_modes
def test_step_beside_broken_releases_is_a_span(bisect):
    (finding,) = run([1] * 4 + ["uninstallable"] * 2 + [2] * 5, bisect).findings
    assert (finding.before, finding.untested, finding.after) == ("1.3", ["1.4", "1.5"], "1.6")


@both_modes
def test_drift_is_one_span(bisect):
    outcome = run([1] * 5 + [1.025**n for n in range(1, 11)] + [1.025**10] * 5, bisect)
    (finding,) = outcome.findings
    assert (finding.cause, outcome.verdict) == ("drift", "regression")
    assert finding.interval[0] < 1.025**10
    assert finding.ratio > 1.15


def test_older_releases_are_judged_against_a_newer_baseline():
    outcome = run([2] * 3 + [1] * 5, baselines={"a": "1.7"})
    assert (named(outcome), outcome.verdict) == ({("faster", "steady", 2, 3)}, "regression")


def test_crash_that_does_not_repeat_is_no_boundary(monkeypatch):
    result, calls = ReplaySampler.result, iter(range(10**6))
    monkeypatch.setattr(
        ReplaySampler,
        "result",
        lambda self, case, effect, *rest: result(
            self, case, "crashed" if next(calls) == 7 else effect, *rest
        ),
    )
    outcome = run([1] * 4)
    assert sum(r.failures.total() for r in outcome.state.evidence.records.values()) == 1
    assert (outcome.findings, outcome.verdict) == ([], "inconclusive")


def test_unconfirmed_difference_is_no_finding(monkeypatch):
    block = ReplaySampler.block

    def limited(self, *request):
        if self.samples >= 6:
            raise OutOfTimeError
        return block(self, *request)

    monkeypatch.setattr(ReplaySampler, "block", limited)
    outcome = run([1, 3])
    assert (outcome.findings, outcome.verdict) == ([], "inconclusive")
    assert outcome.state.stopped == "budget"


def test_start_up_is_confirmed_with_the_case_alone(monkeypatch):
    """A difference that shows only after other cases have run is not this case's."""
    sample, flat = ReplaySampler.sample, run([1, 1])

    def with_shared_state(self, cell, cases, cold, independent):
        taken = sample(self, cell, cases, cold, independent)
        if len(cases) > 1 and dict(cell)["a"] == "1.1" and cold and "case0" in cases:
            taken.cases["case0"].figures["cold"] *= 5
        return taken

    monkeypatch.setattr(ReplaySampler, "sample", with_shared_state)
    outcome = run([1, 1])
    assert (outcome.findings, outcome.verdict) == ([], "clean")
    assert outcome.samples > flat.samples  # it was followed up


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_foreign_library_seen_late_withdraws_the_finding(version):
    state = run([1, 3]).state
    assert state.steps
    cell = (("a", version),)
    state.sampler.effects[cell] = dict.fromkeys(state.question.cases, "wrong-library")
    state.take([cell], ["case0"], cold=False)
    assert state.steps == []
    assert judge(state, cell_verdicts(state))[0] == "inconclusive"


def test_a_small_steady_step_hides_no_large_cold_one():
    outcome = run([1, {"steady": 1.1, "cold": 0.5}], bisect=False)
    assert ("slower", "steady", 0, 1) in named(outcome)
    assert ("faster", "cold", 0, 1) in named(outcome)


def test_unused_library_is_never_blamed():
    world = World({"a": releases(4)}, lambda v, case: 1 + position(v["a"]), cases=2, unused=("a",))
    outcome = simulate(world, random.Random(1))
    assert (outcome.findings, outcome.verdict) == ([], "inconclusive")


@pytest.mark.parametrize("number", range(len(accuracy.ROWS)), ids=lambda n: accuracy.ROWS[n].name)
def test_slice_of_the_accuracy_table(number):
    row = accuracy.ROWS[number]
    scores = [accuracy.score(number, 11, 0.02, run) for run in range(SLICE)]
    assert not any(score.wrong for score in scores)
    assert sum(score.right for score in scores) >= int(row.least_right * SLICE)
    assert sum(score.clean for score in scores) >= int(row.least_clean * SLICE)
