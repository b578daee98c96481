import random
from itertools import product

import pytest
from packaging.requirements import Requirement

from wheelbisect.report.pins import make_pins
from wheelbisect.search.standing import Standing

MARKS = {"g": Standing.GOOD, "b": Standing.BAD, "?": Standing.DOUBTFUL}


def pin(marks, baseline=0, versions=None):
    """One mark for each published release; `.` is one that is not on the axis."""
    versions = versions or [f"1.{number}" for number in range(len(marks))]
    standings = {(("a", v),): MARKS[m] for v, m in zip(versions, marks, strict=True) if m != "."}
    copies = {"a": [version for version in versions if "+system" in version]}
    axis = [cell[0][1] for cell in standings]
    home = (("a", versions[baseline]),)
    return make_pins({"a": axis}, home, standings, standings, {"a": versions}, copies).get("a")


@pytest.mark.parametrize(
    ("marks", "baseline", "expected"),
    [
        ("ggbb", 0, "a>=1.0,<1.2"),
        ("ggg.", 0, "a>=1.0,<=1.2"),
        ("g.g.b", 0, "a>=1.0,<1.3"),
        ("g.b.g", 0, "a>=1.0,<=1.4,!=1.1,!=1.2,!=1.3"),
        ("gg?b", 0, "a>=1.0,<1.2"),
        ("bbgg", 3, "a>=1.2,<=1.3"),
        ("g", 0, "a==1.0"),
    ],
)
def test_pin(marks, baseline, expected):
    assert pin(marks, baseline) == expected


@pytest.mark.parametrize(
    "versions", [["2.0rc1", "2.0"], ["2.0", "2.0.post1"], ["2.0+cpu", "2.1"], ["2.0", "2.0+cpu"]]
)
@pytest.mark.parametrize("baseline", [0, 1])
def test_unusual_versions(versions, baseline):
    specifier = Requirement(pin(["gb", "bg"][baseline], baseline, versions)).specifier
    assert list(specifier.filter(versions, prereleases=True)) == [versions[baseline]]


@pytest.mark.parametrize(
    ("marks", "baseline", "expected"),
    [
        ("gggg", 1, "a>=1.0,<=1.3"),
        ("gb.g", 0, "a>=1.0,<=1.3,!=1.2"),
        (".g.b", 1, None),
        (".ggb", 1, "a>=1.2,<1.3"),
    ],
)
def test_system_copy_is_never_pinned(marks, baseline, expected):
    assert pin(marks, baseline, ["1.0", "1.1+system", "1.2", "1.3"]) == expected


def check(axes, baseline, standings):
    pins = make_pins(axes, baseline, standings, standings, axes, {})
    specifiers = {name: Requirement(pins[name]).specifier for name in axes}
    admitted = {cell for cell in standings if all(v in specifiers[name] for name, v in cell)}
    assert baseline in admitted
    assert all(standings[cell] == Standing.GOOD for cell in admitted)


@pytest.mark.parametrize("sizes", [(6,), (2, 3)])
def test_every_small_pattern_of_good_bad_and_unmeasured(sizes):
    axes = {name: [f"1.{i}" for i in range(size)] for name, size in zip("ab", sizes, strict=False)}
    cells = [tuple(zip(axes, each, strict=True)) for each in product(*axes.values())]
    for marks in product("gb.", repeat=len(cells)):
        standings = {cell: MARKS[m] for cell, m in zip(cells, marks, strict=True) if m != "."}
        for baseline in (cell for cell in standings if standings[cell] == Standing.GOOD):
            check(axes, baseline, standings)


@pytest.mark.parametrize("seed", range(4))
def test_pins_admit_the_baseline_and_nothing_found_bad(seed):
    rng = random.Random(seed)
    for _ in range(100):
        axes = {n: [f"1.{i}" for i in range(rng.randint(1, 6))] for n in "ab"[: rng.randint(1, 2)]}
        cells = [tuple(zip(axes, each, strict=True)) for each in product(*axes.values())]
        baseline = rng.choice(cells)
        standings = {cell: rng.choice(list(Standing)) for cell in cells if rng.random() < 0.7}
        standings[baseline] = Standing.GOOD
        check(axes, baseline, standings)
