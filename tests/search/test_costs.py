"""The samples that the search saves, counted on replayed noise, and what it must still find."""

import math
import random
from statistics import median

import pytest

from benchmarks import simulation
from benchmarks.simulation import World, position, releases, simulate
from wheelbisect.model import Question
from wheelbisect.progress import Silent
from wheelbisect.search import state
from wheelbisect.search.search import search

SEEDS = range(10)


@pytest.fixture(autouse=True)
def real_start_up(monkeypatch):
    """Only cases with a long first call: a multiple of a short one may be too small to count."""
    cases = simulation.load_series("h200")
    slow = [each for each in cases if min(map(min, each.rounds["time", "first"])) > 0.05]
    monkeypatch.setattr(simulation, "load_series", lambda source: slow)


def runs(effect, count=11, at=7, seeds=SEEDS, **options):
    """From release `at` on, the first of five cases has the effect."""

    def planted(versions, case):
        return effect if case == "case0" and position(versions["a"]) >= at else 1

    world = World({"a": releases(count)}, planted, cases=5)
    return [simulate(world, random.Random(seed), **options) for seed in seeds]


def named(outcome):
    return {(finding.metric, finding.after) for finding in outcome.findings}


@pytest.mark.parametrize(
    ("effect", "metric", "most"), [(2, "steady", 32), ({"first": 9, "cold": 1}, "first", 40)]
)
def test_plain_step_takes_one_round_a_halving(effect, metric, most):
    outcomes = runs(effect, count=40, at=17)
    assert all(named(each) == {(metric, "1.17")} for each in outcomes)
    assert median(each.samples for each in outcomes) <= most


def test_slow_first_call_hides_no_slower_cold_one_if_there_is_time_to_spare(monkeypatch):
    monkeypatch.setattr(state, "SPARE_SECONDS", 60)
    for outcome in runs({"first": 2, "cold": 3.5}):
        assert named(outcome) == {("first", "1.7"), ("cold", "1.7")}


def test_slow_first_call_does_not_wait_for_a_close_call_in_steady():
    """As measured for a Whisper model on an H200."""
    outcomes = runs({"steady": 1.04, "first": 2.1, "cold": 3.4}, count=2, at=1, seeds=range(30))
    assert all({"first", "cold"} & {metric for metric, _ in named(each)} for each in outcomes)
    assert max(each.samples for each in outcomes) <= 60


def test_gain_from_a_variable_is_confirmed_with_no_time_to_spare(monkeypatch):
    monkeypatch.setattr(state, "SPARE_SECONDS", 0)
    gain = {"first": 0.47, "cold": 0.47}
    world = World({"$A": ["1", "2"]}, lambda v, case: gain if v["$A"] == "2" else 1, cases=1)
    for seed in SEEDS:
        assert {f.kind for f in simulate(world, random.Random(seed)).findings} == {"faster"}


def test_small_step_is_followed():
    for outcome in runs(1.08):
        assert named(outcome) == {("steady", "1.7")}


@pytest.mark.parametrize("at", [5, 17, 33])
def test_bisected_cell_has_a_ratio_to_the_baseline(at):
    world = World({"a": releases(40)}, lambda v, case: 3 if position(v["a"]) >= at else 1, cases=1)
    found = simulate(world, random.Random(1)).state
    column = found.columns.index["case0", "steady"]
    for cell in set(found.evidence.records) - {found.baseline}:
        ratio = math.exp(found.evidence.against_reference(cell).mean[column])
        assert ratio == pytest.approx(world.effect(dict(cell), "case0"), rel=0.1)


def test_what_cannot_change_the_answer_gets_only_the_spare_time(monkeypatch):
    monkeypatch.setattr(state, "SPARE_SECONDS", 0)
    for outcome in runs({"steady": 2, "cold": 0.4}):
        assert named(outcome) == {("steady", "1.7")}


def test_aside_is_not_begun_where_the_spare_time_could_not_confirm_it(monkeypatch):
    def samples(spare):
        monkeypatch.setattr(state, "SPARE_SECONDS", spare)
        monkeypatch.setattr(state, "_SPARE_SHARE", 0)
        outcomes = runs({"steady": 2, "cold": 0.4}, count=2, at=1)
        return [each.samples for each in outcomes]

    assert samples(spare=3) == samples(spare=0) < samples(spare=60)


def test_plain_step_in_start_up_is_bisected_side_by_side_where_environments_are_cheap():
    def planted(versions, case):
        return {"cold": 5} if case == "case0" and position(versions["a"]) >= 17 else 1

    world = World({"a": releases(40)}, planted, cases=5, build_seconds=0.5)
    sampler = simulation.ReplaySampler(world, random.Random(0))
    taken, take = [], sampler.take
    sampler.take = lambda rounds: taken.extend(rounds) or take(rounds)
    found = search(Question(world.axes, list(sampler.series), bisect=True), sampler, Silent())
    assert [(step.metric, dict(step.after)["a"]) for step in found.steps] == [("cold", "1.17")]
    starts = [round for round in taken if round.purpose == "start"]
    assert (len(starts[0].cases), starts[0].alone) == (4, False)
    assert all(round.alone for round in starts if round.independent)


def test_small_grid_settles_its_table_with_no_time_to_spare(monkeypatch):
    """On an H100, two releases left all 21 cases unresolved, though 19 were within 1%."""
    monkeypatch.setattr(state, "SPARE_SECONDS", 0)
    shares = []
    for outcome in runs({"cold": 9}, count=2, at=1, bisect=False):
        found = outcome.state
        newer = found.evidence.against_reference((("a", "1.1"),))
        shares.append(newer.same[found.columns.steady & (newer.count > 0)].mean())
    assert median(shares) >= 0.8
