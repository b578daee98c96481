"""From two states to the culprits, on replayed noise."""

import random

import pytest

from benchmarks import culprits as benchmark
from benchmarks.simulation import World, position, releases, simulate_states
from wheelbisect.search.crashes import is_alike

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("row", benchmark.ROWS)
def test_slice_of_the_benchmark(row):
    assert [benchmark.run(row, seed, packages=30)[:2] for seed in range(4)] == [(True, False)] * 4


@pytest.mark.parametrize(
    ("row", "seed", "most"),
    [("one, 1.2x", 655, 30), ("one that fails in 30% of runs", 286, 60)],
    ids=["a third of its rounds are wild", "it passes by luck"],
)
def test_one_misleading_mix_does_not_lead_the_search_astray(row, seed, most):
    is_right, _, environments = benchmark.run(row, seed)
    assert is_right and environments < most


def run(effect, needs=None, names="abcdefgh"):
    def planted(versions, case):
        return effect({name for name, version in versions.items() if position(version)})

    world = World(dict.fromkeys(names, releases(2)), planted, "cpu", cases=1, build_seconds=1)
    return simulate_states(world, random.Random(0), needs)


def test_package_that_only_had_to_move_is_no_culprit_and_neither_is_its_follower():
    assert run(lambda new: 1 + ("c" in new), {"c": ["f"]}).result.culprits == [["c"]]
    assert run(lambda new: 1 + ("f" in new), {"c": ["f"]}).result.culprits == [["f"]]


@pytest.mark.parametrize("guilty", "cf")
def test_packages_that_move_together_are_told_apart_where_they_run_apart(guilty):
    outcome = run(lambda new: 1 + (guilty in new), {"c": ["f"], "f": ["c"]})
    assert outcome.result.culprits == [[guilty]]


@pytest.mark.parametrize(("needy", "needed"), ["bg", "gb", "be", "eb"])
def test_mix_that_crashes_for_an_undeclared_need_is_never_blamed(needy, needed):
    outcome = run(lambda new: "crashed" if needy in new and needed not in new else 1 + ("b" in new))
    assert [(each.package, each.kind) for each in outcome.findings] == [("b", "slower")]


def test_package_that_the_error_names_is_tried_first():
    def environments(guilty):
        names = [f"p{number}" for number in range(31)] + ["planted"]  # each error's message
        outcome = run(lambda new: "crashed" if guilty in new else 1, names=names)
        assert outcome.result.culprits == [[guilty]]
        return outcome.environments

    assert environments("planted") < environments("p30") - 2


def test_three_that_are_only_bad_together():
    assert run(lambda new: 1 + (new >= {*"adg"})).result.culprits == [["a", "d", "g"]]


def test_small_steps_of_many_packages_are_a_regression_with_no_culprit():
    outcome = run(lambda new: 1.02 ** len(new), names="abcdefghijkl")
    assert (outcome.verdict, outcome.findings) == ("regression", [])


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("OSError: no /tmp/a/b, at 0x7f12", "OSError: no /var/c, at 0x55aa", True),
        (
            "the process exited with status 1: lib.warnings.GoneSince2: this is deprecated",
            "the process exited with status 1: lib.GoneSince2: use the class in place of 'fields'",
            True,
        ),
        ("ValueError: numpy.dtype size changed", "ValueError: the index is not sorted", False),
        ("SchemaError: no such key", "UserError: a model lacks its annotation", False),
        ("Error: no such option", "Error: the file cannot be read", False),
    ],
)
def test_crashes_of_one_fault(one, other, expected):
    assert is_alike(one, [other]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", [25, 41])
def test_one_noisy_mix_hides_no_culprit(seed):
    assert benchmark.run("one, 1.1x", seed)[:2] == (True, False)
