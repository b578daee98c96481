"""One version may be several files: builds such as +cu118, or what two indexes hold."""

import pytest
from packaging.requirements import Requirement

from tests.support.indexes import job, lock_text, release, static_index, steps
from tests.support.venvs import make_venv

STATES = "--good=good", "--bad=bad"


@pytest.fixture
def lines(tool):
    """For each build of torch 2.1.0, the line that names its index."""
    release(tool.wheelhouse, "torch", "2.1.0")
    release(tool.wheelhouse, "common", "1.0")
    release(tool.wheelhouse, "front", "1.0", requires=["torch"])
    tool.index = static_index(tool.wheelhouse)
    found = {"": ""}
    for label in ("cu118", "cu121", "cpu"):
        release(tool.folder / label, "torch", f"2.1.0+{label}")
        found[label] = f"--extra-index-url {static_index(tool.folder / label)}\n"
    return found


def version(label):
    return f"2.1.0+{label}" if label else "2.1.0"


@pytest.mark.parametrize(
    ("good", "bad", "pinned"),
    [
        ("cu118", "cu121", "torch==2.1.0"),
        ("cu121", "cu118", "torch==2.1.0"),
        ("", "cpu", "torch==2.1.0"),
        ("cu118", "", "torch==2.1.0"),
        ("cu118", "cu121", "front==1.0"),
    ],
)
def test_files_that_differ_only_in_their_index_are_two_states(tool, lines, good, bad, pinned):
    release(tool.folder / (bad or "wheels"), "torch", version(bad), ok=False)
    (tool.folder / "good").write_text(lines[good] + pinned)
    (tool.folder / "bad").write_text(lines[bad] + pinned)
    result = tool.measure("bisect", *STATES, *job("torch")).json
    assert (result["verdict"], result["culprits"]) == ("regression", [["torch"]])
    assert [{*step[1:3]} for step in steps(result)] == [{version(good), version(bad)}]
    (pin,) = (Requirement(each).specifier for each in result["pins"])
    assert (version(good) in pin, version(bad) in pin) == (True, False)


def test_file_with_an_index_is_compared_with_a_venv(tool, lines):
    make_venv(tool.folder / "good", *tool.wheelhouse.glob("torch-*"))
    (tool.folder / "bad").write_text(lines["cu118"] + "torch==2.1.0")
    changed = tool.measure("plan", *STATES).json["changed"]
    assert changed == {"torch": ["2.1.0", "2.1.0+cu118"]}


@pytest.mark.parametrize("label", ["cu118", "cpu"])
def test_pin_takes_the_highest_build_and_a_lock_its_own(tool, lines, label):
    (tool.folder / "pins").write_text(lines[label] + "torch==2.1.0")
    (tool.folder / "lock").write_text(lock_text("uv", {"torch": ("2.1.0", None)}))

    def held(file, *options):
        planned = tool.measure("plan", "--pkg=common=1", f"--with-requirements={file}", *options)
        return planned.json["fixed"]["torch"]

    assert held("pins") == version(label)
    assert held("lock", *lines[label].split()) == "2.1.0"
    changed = tool.measure("plan", "--good=lock", "--bad=pins").json["changed"]
    assert changed == {"torch": ["2.1.0", version(label)]}


@pytest.mark.parametrize("kind", ["files", "locks", "venvs", "a venv and a lock"])
@pytest.mark.parametrize("is_same", [True, False])
def test_one_version_in_other_files_is_never_clean(tool, lines, kind, is_same):
    for side, ok in (("good", True), ("bad", is_same)):
        wheel = release(tool.folder / f"{side}-wheels", "own", "1.0", ok)
        url = static_index(wheel.parent)
        if kind == "files":
            (tool.folder / side).write_text(f"--index-url {url}\nown==1.0")
        elif kind == "venvs" or (kind != "locks" and side == "good"):
            make_venv(tool.folder / side, wheel)
        else:
            (tool.folder / side).write_text(lock_text("uv", {"own": ("1.0", url)}))
    result = tool.measure("bisect", *STATES, *job("own")).json
    assert (result["verdict"], result["pins"]) == ("clean" if is_same else "inconclusive", [])


def test_wheelhouse_does_not_make_two_indexes_one(tool, lines):
    for side, label in (("good", "cu118"), ("bad", "cu121")):
        (tool.folder / side).write_text(lines[label] + "torch==2.1.0")
        release(tool.wheelhouse, "torch", version(label))
    tool.index = None
    assert tool.measure("bisect", *STATES, *job("torch")).json["verdict"] == "inconclusive"
