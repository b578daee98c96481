import random
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from wheelbisect.analysis.pins import Grid
from wheelbisect.model import Judgement

MARKS = {"g": Judgement.SAME, "b": Judgement.WORSE, "?": Judgement.SUSPECT}


def pin(marks, baseline=0, versions=None):
    """One mark for each published release; `.` is one that is not on the axis."""
    versions = versions or [f"1.{number}" for number in range(len(marks))]
    judged = {(("a", v),): MARKS[m] for v, m in zip(versions, marks, strict=True) if m != "."}
    copies = {"a": [version for version in versions if "+system" in version]}
    axis = [cell[0][1] for cell in judged]
    home = (("a", versions[baseline]),)
    return Grid({"a": axis}, home, judged, {"a": versions}, copies).pins().get("a")


@pytest.mark.parametrize(
    ("marks", "baseline", "expected"),
    [
        ("ggbb", 0, "a>=1.0,<1.2"),
        ("ggg.", 0, "a>=1.0,<=1.2"),
        ("g.g.b", 0, "a>=1.0,<1.3,!=1.1"),
        ("g.......ggb", 0, "a>=1.8,<1.10"),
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


def check(axes, baseline, judged):
    pins = Grid(axes, baseline, judged, axes).pins()
    specifiers = {name: Requirement(pins[name]).specifier for name in axes}
    admitted = {cell for cell in judged if all(v in specifiers[name] for name, v in cell)}
    assert baseline in admitted
    assert all(judged[cell].is_good for cell in admitted)
    for name, versions in axes.items():
        assert {*specifiers[name].filter(versions)} <= {dict(cell)[name] for cell in judged}


@pytest.mark.parametrize("sizes", [(6,), (2, 3)])
def test_every_small_pattern_of_good_bad_and_unmeasured(sizes):
    axes = {name: [f"1.{i}" for i in range(size)] for name, size in zip("ab", sizes, strict=False)}
    cells = [tuple(zip(axes, each, strict=True)) for each in product(*axes.values())]
    for marks in product("gb.", repeat=len(cells)):
        judged = {cell: MARKS[m] for cell, m in zip(cells, marks, strict=True) if m != "."}
        for baseline in (cell for cell in judged if judged[cell] == Judgement.SAME):
            check(axes, baseline, judged)


@pytest.mark.parametrize("seed", range(4))
def test_pins_admit_the_baseline_and_nothing_found_bad(seed):
    rng = random.Random(seed)
    for _ in range(100):
        axes = {n: [f"1.{i}" for i in range(rng.randint(1, 6))] for n in "ab"[: rng.randint(1, 2)]}
        cells = [tuple(zip(axes, each, strict=True)) for each in product(*axes.values())]
        baseline = rng.choice(cells)
        judged = {cell: rng.choice(list(Judgement)) for cell in cells if rng.random() < 0.7}
        judged[baseline] = Judgement.SAME
        check(axes, baseline, judged)


RELEASES = ["1.0", "1.0.post1", "1.1rc1", "1.1", "1.1+cpu", "1.2", "1.10", "2.0.dev1", "2.0"]


@given(st.dictionaries(st.sampled_from(RELEASES), st.sampled_from("gb?."), min_size=1), st.data())
def test_a_pin_admits_only_releases_that_ran_and_passed(marks, data):
    versions = sorted(marks, key=Version)
    marks[baseline := data.draw(st.sampled_from(versions))] = "g"
    found = pin([marks[version] for version in versions], versions.index(baseline), versions)
    admitted = list(Requirement(found).specifier.filter(versions, prereleases=True))
    assert admitted
    assert {marks[version] for version in admitted} == {"g"}
