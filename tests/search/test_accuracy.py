"""The first runs of each row of the accuracy table, held to that table's targets."""

import pytest

from benchmarks import accuracy

pytestmark = pytest.mark.slow

RUNS = 8


def misses(number, runs=RUNS, without=None):
    scores = [accuracy.score(number, run, without) for run in range(runs)]
    return accuracy.summarise(accuracy.ROWS[number], scores)[1]


def row(name):
    return next(number for number, each in enumerate(accuracy.ROWS) if each.name == name)


@pytest.mark.parametrize("number", range(len(accuracy.ROWS)), ids=lambda n: accuracy.ROWS[n].name)
def test_slice(number):
    # A whole process is one case, so it takes more runs to have as many intervals.
    assert misses(number, 40 if accuracy.ROWS[number].source == accuracy.WHOLE else RUNS) == []


def test_it_goes_red_without_confirmation():
    assert "wrong" in misses(row("1.1x step"), 60, without="confirmation")


@pytest.mark.parametrize("run", [71, 115, 371])
def test_a_disturbed_process_hides_no_second_step(run):
    assert accuracy.score(row("two steps"), run).right


def test_it_goes_red_without_the_correction_for_looks():
    assert misses(row("step at the threshold"), 100, "looks") == ["clean", "intervals"]
