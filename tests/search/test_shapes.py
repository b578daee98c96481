"""Each shape of change, through the real search, on replayed noise."""

import random
from dataclasses import replace
from itertools import cycle

import pytest
from packaging.requirements import Requirement

from benchmarks.simulation import (
    FailsAtTimes,
    ReplaySampler,
    World,
    analyse,
    position,
    releases,
    simulate,
)
from wheelbisect.model import IMPORT, CaseResult, OutOfTimeError
from wheelbisect.policy import Policy
from wheelbisect.progress import Silent
from wheelbisect.search.requests import check
from wheelbisect.search.search import Outcome, take

both_modes = pytest.mark.parametrize("bisect", [True, False], ids=["bisect", "grid"])


def run(effects, bisect=True, **options):
    """`effects` is what each release of `a` does to the first of five cases."""

    def effect(versions, case):
        planted = effects[position(versions["a"])]
        return planted if case == "case0" or planted == "uninstallable" else 1

    build_seconds = 1 if options.get("find") == "fix" else 60  # so that the pin's releases run
    world = World({"a": releases(len(effects))}, effect, cases=5, build_seconds=build_seconds)
    return simulate(world, random.Random(1), bisect, **options)


def named(outcome):
    return {(f.kind, f.metric, position(f.before), position(f.after)) for f in outcome.findings}


@both_modes
@pytest.mark.parametrize(
    ("effects", "expected", "verdict"),
    [
        ([1] * 8, set(), "clean"),
        ([1] * 4 + [1.02] * 4, set(), "clean"),
        ([1] * 3 + [0.5] * 5, set(), "clean"),
        (
            [1, 1, 2, 2, 1, 1],
            {("slower", "steady", 1, 2), ("faster", "steady", 3, 4)},
            "regression",
        ),
        (
            [1, 2, 4] + [4] * 17,
            {("slower", "steady", 0, 1), ("slower", "steady", 1, 2)},
            "regression",
        ),
        ([1, 0.5, 0.7, 0.7], {("slower", "steady", 1, 2)}, "regression"),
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


def test_unconfirmed_difference_is_no_finding(monkeypatch):
    take = ReplaySampler.round

    def limited(self, *request):
        if self.samples >= 5:
            raise OutOfTimeError
        return take(self, *request)

    monkeypatch.setattr(ReplaySampler, "round", limited)
    outcome = run([1, 3])
    assert (outcome.findings, outcome.verdict) == ([], "inconclusive")
    assert outcome.result.stopped == "budget"


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_foreign_library_seen_late_withdraws_the_finding(version):
    evidence, cell = run([1, 3]).known.evidence, (("a", version),)
    assert evidence.steps
    evidence.sampler.effects[cell] = dict.fromkeys(evidence.question.cases, "wrong-library")
    take(check("", {cell: ["case0"]}, evidence), evidence, Silent())
    result = analyse(evidence.sampler.world, Outcome(evidence))
    assert (result.findings, result.verdict) == ([], "inconclusive")


@both_modes
def test_every_gain_is_placed_when_all_are_sought(bisect):
    outcome = run([1, 0.5, 0.7, 0.7], bisect, find="all")
    assert named(outcome) == {("faster", "steady", 0, 1), ("slower", "steady", 1, 2)}
    outcome = run([1, {"steady": 1.1, "cold": 0.4}], bisect, find="all")
    assert named(outcome) == {("slower", "steady", 0, 1), ("faster", "cold", 0, 1)}


@both_modes
@pytest.mark.parametrize(
    ("effects", "expected", "verdict", "pins"),
    [
        (["crashed"] * 7 + [1] * 3, {("fixed", "steady", 6, 7)}, "fixed", ["a>=1.7,<=1.9"]),
        (["crashed"] * 10, set(), "not-fixed", []),
        ([1] * 3 + [0.5] * 2 + [0.4], {("faster", "steady", 2, 3)}, "fixed", ["a>=1.3,<=1.5"]),
        ([1] * 3 + [2] * 3, set(), "not-fixed", []),
        (
            ["timeout", 1, 1, "timeout"],
            {("fixed", "steady", 0, 1), ("fails", "steady", 2, 3)},
            "fixed",
            ["a>=1.1,<1.3"],
        ),
        (["crashed"] * 3 + ["uninstallable"], set(), "inconclusive", []),
        ([1, 1, "crashed"], set(), "inconclusive", []),
    ],
)
def test_fix(effects, expected, verdict, pins, bisect):
    outcome = run(effects, bisect, find="fix")
    assert (named(outcome), outcome.verdict, outcome.result.pins) == (expected, verdict, pins)


@pytest.mark.parametrize("share", [1, 0.4])
def test_fix_of_a_whole_job_that_fails_is_bisected(share):
    def effect(versions, case):
        return FailsAtTimes(share) if position(versions["a"]) < 29 else 1

    outcome = simulate(
        World({"a": releases(40)}, effect, "cpu-whole", 1), random.Random(1), find="fix"
    )
    assert (named(outcome), outcome.verdict) == ({("fixed", "wall", 28, 29)}, "fixed")
    assert outcome.environments < 40 / 3


def test_baseline_that_fails_points_to_the_search_for_a_fix():
    world = World({"a": releases(4)}, lambda v, case: "crashed" if v["a"] == "1.0" else 1, cases=1)
    assert "add --find fix" in simulate(world, random.Random(1)).result.caveats[0]


@both_modes
def test_confirmed_change_below_the_threshold_is_no_finding_but_is_told(bisect):
    world = World({"a": releases(2)}, lambda v, case: 1.035 ** position(v["a"]), "cpu", cases=1)
    for seed in range(5):
        result = simulate(world, random.Random(seed), bisect).result
        (small,) = result.small_changes
        assert (result.verdict, result.findings, small.after) == ("clean", [], "1.1")
        assert 1 < small.interval[0] < 1.035 < small.interval[1]


@both_modes
def test_a_step_has_one_ratio_and_one_interval(bisect):
    result = run([1] * 4 + [9] * 4, bisect).result
    (finding,) = result.findings
    (figure,) = (
        c.cases["case0"].metrics["steady"] for c in result.cells if c.versions["a"] == "1.4"
    )
    assert (figure.ratio, figure.interval, figure.judgement) == (
        finding.ratio,
        finding.interval,
        "worse",
    )


@pytest.mark.parametrize(("build_seconds", "pin"), [(0.1, "a>=1.0,<1.18,!=1.7"), (60, None)])
def test_pin_admits_only_releases_that_ran(build_seconds, pin):
    def effect(versions, case):
        at = position(versions["a"])
        return "crashed" if at == 7 else 3 if at >= 18 else 1

    world = World({"a": releases(20)}, effect, cases=1, build_seconds=build_seconds)
    result = simulate(world, random.Random(1)).result
    admitted = {*Requirement(result.pins[0]).specifier.filter(releases(20))}
    assert "1.17" in admitted <= {c.versions["a"] for c in result.cells if c.status == "ok"}
    assert pin in (None, result.pins[0])


def test_unused_library_is_never_blamed():
    world = World({"a": releases(4)}, lambda v, case: 1 + position(v["a"]), cases=2, unused=("a",))
    outcome = simulate(world, random.Random(1))
    assert (outcome.findings, outcome.verdict) == ([], "inconclusive")


def tamper(monkeypatch, change):
    """`change(round, samples)` edits what each round gave."""
    take = ReplaySampler.round

    def edited(self, round):
        change(round, samples := take(self, round))
        return samples

    monkeypatch.setattr(ReplaySampler, "round", edited)


@pytest.mark.parametrize("alone", [True, False])
def test_crash_that_does_not_repeat_is_no_boundary_and_no_clean(monkeypatch, alone):
    once = [CaseResult("crashed")]

    def crash(round, samples):
        if once and len(samples) > 1:
            samples[1].cases["case0"] = once.pop()

    tamper(monkeypatch, crash)
    outcome = run([1] * 4, serial=alone)
    assert (once, outcome.findings, outcome.verdict) == ([], [], "inconclusive")


@pytest.mark.parametrize(("status", "room"), [("crashed", 1), ("out-of-memory", 3), ("timeout", 1)])
def test_failure_in_company_blames_no_release_and_shrinks_the_rounds(monkeypatch, status, room):
    def crowd(round, samples):
        for sample in () if round.alone else samples[room:]:
            sample.cases = {case: CaseResult(status) for case in sample.cases}

    tamper(monkeypatch, crowd)
    outcome = run([1] * 4 + [2] * 4, bisect=False)
    assert (named(outcome), outcome.known.evidence.most_together) == (
        {("slower", "steady", 3, 4)},
        room,
    )
    assert not outcome.known.evidence.unrepeated_crashes


def test_groups_fit_the_memory_and_each_holds_the_baseline(monkeypatch):
    rounds = []
    tamper(monkeypatch, lambda round, samples: rounds.append(list(round.cases)))
    outcome = simulate(World({"a": releases(11)}, cases=2, fits=4), random.Random(1), bisect=False)
    assert outcome.verdict == "clean"
    assert max(map(len, rounds)) == 4
    assert {cells[0] for cells in rounds} == {outcome.known.baseline}


def test_start_up_is_confirmed_with_the_case_alone(monkeypatch):
    """A difference that shows only after other cases have run is not this case's."""
    purposes = set()

    def share_state(round, samples):
        purposes.add(round.purpose)
        for sample in samples:
            figures = sample.cases["case0"].figures if "case0" in sample.cases else {}
            if round.purpose == "time" and dict(sample.cell)["a"] == "1.1" and "cold" in figures:
                figures["cold"] *= 5

    tamper(monkeypatch, share_state)
    outcome = run([1, 1])
    assert (outcome.findings, outcome.verdict, "start" in purposes) == ([], "clean", True)


@both_modes
@pytest.mark.parametrize("guilty", ["case0", "case1"])
def test_crash_fixed_long_ago_hides_no_small_step(bisect, guilty):
    def effect(versions, case):
        at = position(versions["a"])
        return (
            "crashed" if case == "case0" and at < 2 else 1.08 if case == guilty and at >= 7 else 1
        )

    outcome = simulate(World({"a": releases(11)}, effect, cases=3), random.Random(1), bisect)
    assert named(outcome) == {("fixed", "steady", 1, 2), ("slower", "steady", 6, 7)}
    assert outcome.verdict == "regression"


def test_large_step_hides_no_smaller_one_that_the_pin_would_admit():
    def effect(versions, case):
        at = position(versions["a"])
        return {"case0": 3 if at >= 9 else 1, "case1": 1.12 if at >= 4 else 1}[case]

    outcome = simulate(World({"a": releases(11)}, effect, cases=2), random.Random(1))
    assert named(outcome) == {("slower", "steady", 3, 4), ("slower", "steady", 8, 9)}


def test_noise_among_releases_that_are_far_slower_is_not_followed(monkeypatch):
    factors, asked = cycle([1.3, 0.75, 1, 0.8, 1.25]), []

    def jitter(round, samples):
        slow = [sample for sample in samples if position(sample.cell[0][1]) >= 7]
        asked.append(len(slow) == len(samples))
        for figures in (s.cases["case0"].figures for s in slow if "case0" in s.cases):
            if "steady" in figures:
                figures["steady"] *= next(factors)

    tamper(monkeypatch, jitter)
    for _ in range(5):
        assert named(run([1] * 7 + [30] * 6)) == {("slower", "steady", 6, 7)}
    assert not any(asked)


def test_a_fix_to_almost_nothing_is_found(monkeypatch):
    """Against so short a call, the least change that counts is a huge ratio. The noise is not."""
    seconds = [0.012] * 3 + [0.036] + [0.0005] * 2

    def plant(round, samples):
        for sample in (each for each in samples if "case0" in each.cases):
            if "first" in (figures := sample.cases["case0"].figures):
                figures["first"] = seconds[position(sample.cell[0][1])]

    tamper(monkeypatch, plant)
    assert named(run([1] * 6)) == {("slower", "first", 2, 3), ("faster", "first", 3, 4)}


def test_a_release_that_measured_well_is_not_called_worse_for_following_a_bad_one():
    evidence = run([1, 2, 1]).known.evidence
    evidence.steps[:] = [step for step in evidence.steps if step.is_worse]
    cells = analyse(evidence.sampler.world, Outcome(evidence)).cells
    assert [cell.judgement == "worse" for cell in cells] == [False, True, False]


def test_clean_does_not_wait_to_learn_whether_a_gain_passes_the_threshold():
    outcome = run([1, 1 / 1.05])
    assert outcome.verdict == "clean"
    assert outcome.samples < 60


@pytest.mark.parametrize(("build_seconds", "found"), [(0.5, True), (60, False)])
def test_one_bad_release_is_found_where_environments_are_cheap(build_seconds, found):
    world = World({"a": releases(12)}, lambda v, case: 1 + (v["a"] == "1.4"), cases=1)
    outcome = simulate(replace(world, build_seconds=build_seconds), random.Random(1))
    assert (("slower", "steady", 3, 4) in named(outcome)) == found


def test_bisect_says_what_could_hide_between_its_probes():
    notes = run([1] * 40).result.notes
    assert notes[0].startswith("Up to 9 a releases in a row did not run")


def test_stark_start_up_change_is_not_crowded_out_by_a_close_call_at_the_same_release(monkeypatch):
    """The imports of pyparsing 2.4.5 to 3.0.7, which two shared rounds made look scattered."""
    take = ReplaySampler.round
    milliseconds = [21.2, 20.9, 20.3, 59.4, 58.0, 61.7, 67.3, 60.4, 60.8, 60.1, 64.4]

    def with_imports(self, round):
        cases = round.cases
        samples = take(self, replace(round, cases={cell: ["case0"] for cell in cases}))
        for sample in samples:
            at, sample.seconds = position(dict(sample.cell)["a"]), 1.5
            sample.cases = {c: each for c, each in sample.cases.items() if c in cases[sample.cell]}
            if IMPORT in cases[sample.cell]:
                sample.import_seconds = (
                    26.8 if at == 0 and len(cases) == 7 else milliseconds[at]
                ) / 1e3
        return samples

    def effect(versions, case):
        return 1.065 if position(versions["a"]) >= 3 else 1

    monkeypatch.setattr(ReplaySampler, "round", with_imports)
    world = World({"a": releases(11)}, effect, "cpu-busy", cases=1, scatter=0.04, build_seconds=1)
    for seed in range(5):
        outcome = simulate(world, random.Random(seed), times_import=True)
        assert ("slower", "first", 2, 3) in named(outcome), seed


@pytest.mark.parametrize(
    ("scatter", "seed"),
    [
        *((0.2, seed) for seed in (37, 86, 119, 278)),  # the good side seems fast
        *((0.3, seed) for seed in (57, 261, 275)),  # the last release seems slow at first
        *((0.3, seed) for seed in (68, 692, 924)),  # one after the fix does
    ],
)
def test_chance_makes_no_level_release_worse(scatter, seed):
    def effect(versions, case):
        return 2.2 if position(versions["a"]) == 3 else 1

    world = World({"a": releases(7)}, effect, "cpu-whole", 1, scatter=scatter, build_seconds=1)
    cells = simulate(world, random.Random(seed), policy=Policy(threshold=0.6)).result.cells
    assert [position(cell.versions["a"]) for cell in cells if cell.judgement == "worse"] == [3]


@both_modes
def test_releases_after_half_a_fix_are_still_worse(bisect):
    cells = run([1, 9, 2, 2], bisect).result.cells
    assert [cell.judgement for cell in cells] == ["baseline", "worse", "worse", "worse"]
