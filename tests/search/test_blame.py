import random

import pytest

from benchmarks.simulation import World, position, releases, simulate

both_modes = pytest.mark.parametrize("bisect", [True, False], ids=["bisect", "grid"])


def run(axes, is_slow, bisect=True, moved=None, effect=2):
    def planted(versions, case):
        positions = {package: position(version) for package, version in versions.items()}
        return effect if case == "case0" and is_slow(**positions) else 1

    world = World({p: releases(n) for p, n in axes.items()}, planted, cases=3, moved=moved or {})
    return simulate(world, random.Random(2), bisect)


def blamed(outcome):
    return {(f.package, f.before, f.after, f.cause, *f.given.values()) for f in outcome.findings}


@both_modes
@pytest.mark.parametrize("effect", [2, "crashed"])
def test_one_guilty_package(bisect, effect):
    outcome = run({"a": 7, "b": 7}, lambda a, b: b >= 5, bisect, effect=effect)
    assert blamed(outcome) == {("b", "1.4", "1.5", "release")}
    assert (outcome.environments < 25) == bisect


def test_one_guilty_package_of_three():
    outcome = run({"a": 5, "b": 5, "c": 5}, lambda a, b, c: c >= 1)
    assert blamed(outcome) == {("c", "1.0", "1.1", "release")}


@both_modes
@pytest.mark.parametrize("effect", [2, "crashed"])
def test_window_that_takes_a_pair(bisect, effect):
    outcome = run({"a": 2, "b": 12}, lambda a, b: a == 1 and 4 <= b <= 7, bisect, effect=effect)
    assert blamed(outcome) >= {
        ("b", "1.3", "1.4", "pair", "1.1"),
        ("b", "1.7", "1.8", "pair", "1.1"),
    }
    assert {finding.cause for finding in outcome.findings} == {"pair"}
    assert outcome.verdict == "regression"


def with_torch(is_slow, effect=2):
    """torch 1.2 brings cudnn from 1.0 to 1.6."""

    def resolved(torch, cudnn=None):
        return is_slow(torch, 6 * (torch >= 2) if cudnn is None else cudnn)

    return run({"torch": 4}, resolved, moved={"cudnn": releases(7)}, effect=effect)


@pytest.mark.parametrize("effect", [2, "crashed"])
def test_library_that_moved_with_torch_is_blamed_instead(effect):
    outcome = with_torch(lambda torch, cudnn: cudnn >= 4, effect)
    assert blamed(outcome) == {("cudnn", "1.3", "1.4", "release")}
    assert outcome.verdict == "regression"


def test_torch_is_blamed_when_the_swap_changes_nothing():
    assert blamed(with_torch(lambda torch, cudnn: torch >= 2)) == {
        ("torch", "1.1", "1.2", "release")
    }


def test_torch_with_its_new_library_is_a_pair():
    outcome = with_torch(lambda torch, cudnn: torch >= 2 and cudnn >= 4)
    assert blamed(outcome) == {("torch", "1.1", "1.2", "pair", "1.6")}
