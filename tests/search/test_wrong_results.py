"""Wrong results, through the real search. Here a value is wrong if a steady baseline lacks it."""

import random

import pytest

from benchmarks.simulation import ReplaySampler, World, position, releases, simulate
from wheelbisect.model import Judgement, OutOfTimeError


def run(value, effect=lambda number: 1, count=20, cases=3, **options):
    """`value(number, cases)` and `effect(number)` are for the first case."""
    world = World(
        {"a": releases(count)},
        effect=lambda versions, case: effect(position(versions["a"])) if case == "case0" else 1,
        value=lambda versions, case, cases: (
            case != "case0" or value(position(versions["a"]), cases)
        ),
        cases=cases,
    )
    return simulate(world, random.Random(1), **options)


def named(outcome):
    return {(f.kind, position(f.before), position(f.after)) for f in outcome.findings}


@pytest.mark.parametrize("bisect", [True, False], ids=["bisect", "grid"])
@pytest.mark.parametrize("cases", [1, 3])
def test_fast_and_wrong_window_is_neither_a_speed_up_nor_a_slowdown(bisect, cases):
    wrong = range(6, 13)
    outcome = run(
        lambda n, _: n in wrong, lambda n: 0.5 if n in wrong else 1, cases=cases, bisect=bisect
    )
    assert named(outcome) == {("wrong-result", 5, 6), ("fixed", 12, 13)}
    unfit = {position(cell[0][1]) for cell in outcome.known.shut_out}
    assert (outcome.verdict, unfit) == ("regression", set(wrong))
    assert outcome.environments <= (11 if bisect else 20)


def test_values_are_checked_against_a_baseline_that_was_found_late():
    outcome = run(lambda n, _: n >= 15, lambda n: "crashed" if n < 2 else 1, cases=1)
    assert named(outcome) == {("fixed", 1, 2), ("wrong-result", 14, 15)}


def test_random_value_is_no_finding():
    coin = random.Random(2)
    outcome = run(lambda n, _: coin.randrange(2))
    assert (outcome.findings, outcome.verdict) == ([], "clean")


def test_value_that_depends_on_earlier_cases_is_no_finding():
    outcome = run(lambda n, cases: len(cases), lambda n: 2 if n >= 7 else 1)
    assert named(outcome) == {("slower", 6, 7)}
    assert not any(record.failures for record in outcome.known.evidence.records.values())


def test_value_that_was_still_being_checked_keeps_its_cell_out_of_the_pin(monkeypatch):
    take = ReplaySampler.round

    def limited(self, *request):
        if self.samples >= 3:
            raise OutOfTimeError
        return take(self, *request)

    monkeypatch.setattr(ReplaySampler, "round", limited)
    outcome = run(lambda n, _: n, count=2)
    assert outcome.findings == []
    assert outcome.known.cell((("a", "1.1"),)) == Judgement.SUSPECT
