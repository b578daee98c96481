"""Cases that only pass or fail, some of them at random."""

import random
from collections import Counter

import pytest

from benchmarks.simulation import FailsAtTimes, World, position, releases, simulate

pytestmark = pytest.mark.slow


def run(seed, share, first_bad, count=11, is_timed=False, **options):
    def effect(versions, case):
        return FailsAtTimes(share) if position(versions["a"]) >= first_bad else 1

    source, untimed = ("cpu-whole", []) if is_timed else ("h200", ["case0"])
    world = World({"a": releases(count)}, effect, source, cases=1, build_seconds=1)
    return simulate(world, random.Random(seed), untimed=frozenset(untimed), **options)


@pytest.mark.parametrize("share", [1, 0.7, 0.3])
def test_failure_is_placed_however_seldom_it_shows(share):
    outcomes = Counter()
    for seed in range(50):
        found = run(seed, share, first_bad := 1 + seed % 10).findings
        outcomes[[(f.kind, position(f.after)) for f in found] == [("fails", first_bad)]] += 1
    assert outcomes[True] >= 49


@pytest.mark.parametrize("serial", [False, True])
def test_failure_that_was_seen_in_a_timed_job_is_followed_to_its_release(serial):
    right = 0
    for seed in range(20):
        outcome = run(seed, 0.1, first_bad := 1 + seed % 4, count=5, is_timed=True, serial=serial)
        evidence = outcome.known.evidence
        was_seen = evidence.crowded or any(each.failures for each in evidence.records.values())
        assert not (was_seen and outcome.verdict == "clean")
        named = [(f.kind, position(f.after)) for f in outcome.findings]
        assert named in ([], [("fails", first_bad)])
        right += bool(named)
    assert right >= 17


def test_slight_loss_does_not_hide_a_later_failure_at_times():
    def effect(versions, case):
        return [1, 1, 1.07, 1.07, FailsAtTimes(0.3)][position(versions["a"])]

    world = World({"a": releases(5)}, effect, "cpu-whole", cases=1, build_seconds=1)
    for seed in range(10):
        found = simulate(world, random.Random(seed)).findings
        assert ("fails", "1.4") in [(each.kind, each.after) for each in found]


def test_steady_failure_needs_few_runs_and_none_is_timed():
    outcome = run(0, 1, 6)
    assert outcome.samples <= 25
    assert not any(record.measured().any() for record in outcome.known.evidence.records.values())


@pytest.mark.parametrize("early", [None, "case30"])
def test_few_of_many_tests_that_fail_alike_are_followed_and_an_earlier_one_is_not_lost(early):
    def effect(versions, case):
        return "crashed" if position(versions["a"]) >= (6 if case == early else 7) else 1

    world = World({"a": releases(40)}, effect, cases=40, build_seconds=1)
    untimed = frozenset(f"case{number}" for number in range(40))
    found = simulate(world, random.Random(0), untimed=untimed).findings
    expected = [(early, "1.6")] * bool(early) + [(f"case{number}", "1.7") for number in range(3)]
    assert [(each.case, each.after) for each in found] == expected


def test_failure_that_comes_everywhere_blames_nothing():
    outcomes = [run(seed, 0.3, 0) for seed in range(50)]
    assert not [outcome.findings for outcome in outcomes if outcome.findings]
    assert {outcome.verdict for outcome in outcomes} == {"inconclusive"}


def test_clean_rests_on_many_passes_of_the_newest():
    outcome = run(0, 1, 99)
    assert outcome.verdict == "clean"
    assert outcome.known.evidence[(("a", "1.10"),)].passed["case0"] == 30
