"""The samples that the search saves, counted on replayed noise, and what it must still find."""

import random
from statistics import median

import pytest

from benchmarks import simulation
from benchmarks.simulation import World, position, releases, simulate

pytestmark = pytest.mark.slow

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


def test_slow_first_call_hides_no_slower_cold_one():
    for outcome in runs({"first": 2, "cold": 9}):
        assert ("cold", "1.7") in named(outcome)


def test_slow_first_call_does_not_wait_for_a_close_call_in_steady():
    """As measured for a Whisper model on an H200."""
    outcomes = runs({"steady": 1.04, "first": 2.1, "cold": 3.4}, count=2, at=1, seeds=range(30))
    assert all({"first", "cold"} & {metric for metric, _ in named(each)} for each in outcomes)
    assert max(each.samples for each in outcomes) <= 60


def test_gain_from_a_variable_is_confirmed():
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
    for cell in simulate(world, random.Random(1)).result.cells[1:]:
        ratio = cell.cases["case0"].metrics["steady"].ratio
        assert ratio == pytest.approx(world.effect(cell.versions, "case0"), rel=0.1)


def test_gain_takes_no_time_from_a_loss():
    plain, gaining = runs(20), runs({"steady": 20, "memory": 0.5, "cold": 0.9})
    assert all(named(each) == {("steady", "1.7")} for each in gaining)
    assert median(each.samples for each in gaining) <= median(each.samples for each in plain)


def test_grid_stops_soon_after_its_answer():
    for outcome in runs(9, bisect=False, count=13):
        evidence = outcome.known.evidence
        (answer,) = (each.rounds[-1] for each in evidence.confirmations if each.has_found)
        assert len(evidence.rounds) - answer - 1 <= 5


def test_plain_step_in_start_up_is_bisected_side_by_side_where_environments_are_cheap():
    def planted(versions, case):
        return {"cold": 5} if case == "case0" and position(versions["a"]) >= 17 else 1

    world = World({"a": releases(40)}, planted, cases=5, build_seconds=0.5)
    outcome = simulate(world, random.Random(0))
    assert named(outcome) == {("cold", "1.17")}
    starts = [round for round in outcome.known.evidence.rounds if round.purpose == "start"]
    assert (len(starts[0].cases), starts[0].alone) == (4, False)
    assert all(round.alone for round in starts if round.independent)


def test_small_grid_settles_its_table():
    """On an H100, two releases left all 21 cases unresolved, though 19 were within 1%."""
    shares = []
    for outcome in runs({"cold": 9}, count=2, at=1, bisect=False):
        words = [
            each.metrics["steady"].judgement for each in outcome.result.cells[1].cases.values()
        ]
        shares.append(words.count("same") / len(words))
    assert median(shares) >= 0.8
