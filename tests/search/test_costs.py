"""The samples that the search saves, counted on replayed noise, and what it must still find."""

import math
import random
from statistics import median

import pytest

from benchmarks import simulation
from benchmarks.simulation import World, position, releases, simulate
from wheelbisect.search import state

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
