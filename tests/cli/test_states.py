"""`--good` and `--bad`, with made-up wheels in real environments."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from tests.support.venvs import make_venv, snapshot
from tests.support.wheels import FAST, SLOW, write_dated_index, write_torch, write_wheel

# The job is slow, or fails, by what is installed. importlib.metadata would double its start-up.
JOB = """
import pathlib, sys, time

def bench_work():
    found = (each for entry in sys.path for each in pathlib.Path(entry).glob("*.dist-info"))
    v = {{each.name.split("-")[0]: int(each.name.split("-")[1].split(".")[0]) for each in found}}
    assert {works}
    seconds = {slow} if {is_slow} else {fast}
    return lambda: time.sleep(seconds)
"""


def lay_out(tool, good, bad, is_slow="False", works="True", requires=None):
    """`good` and `bad` are such as "a1 b2". Every release between them is there too."""
    for flag, state in (("good", good), ("bad", bad)):
        lines = (f"{each[:-1]}=={each[-1]}.0\n" for each in state.split())
        (tool.folder / f"{flag}.txt").write_text("".join(lines))
        for each in state.split():
            for major in range(1, int(each[-1]) + 1):
                needs = (requires or {}).get(f"{each[:-1]}{major}", ())
                write_wheel(tool.wheelhouse, each[:-1], f"{major}.0", requires=needs)
    tool.workload.write_text(JOB.format(is_slow=is_slow, works=works, slow=SLOW, fast=FAST))
    return "--good", "good.txt", "--bad", "bad.txt"


def test_one_culprit_down_to_its_release(tool):
    states = lay_out(tool, "a1 b1 c1 same1 gone1", "a2 b4 c2 same1 new1", "v['b'] >= 3")
    outcome = tool.measure("bisect", *states, "--check", "--markdown=r.md", "--json=r.json")
    assert outcome.boundaries == {("b", "slower", "2.0", "3.0")}
    assert (outcome.status, outcome.json["culprits"]) == (1, [["b"]])
    assert outcome.json["pins"] == ["b>=1.0,<3.0"]
    assert outcome.json["changed"] == {
        **{"a": ["1.0", "2.0"], "b": ["1.0", "4.0"], "c": ["1.0", "2.0"]},
        **{"gone": ["1.0", None], "new": [None, "1.0"]},
    }
    assert "With the old b, the bad state was not found worse" in outcome.json["remainder"]
    assert "at fault: b" in tool.run("report", "r.json").stdout
    assert "| gone | 1.0 | absent |" in (tool.folder / "r.md").read_text()


@pytest.mark.parametrize(
    ("bad", "works", "requires", "culprits", "pins"),
    [
        ("a2 b2 c2", "v['a'] + v['c'] < 4", {}, [["a", "c"]], 2),
        ("a2 b2 c1 new1", "'new' not in v", {}, [["new"]], 0),
        ("a2 b2", "'c' in v", {}, [["c"]], 0),
        (
            "a2 b3 c3",
            "v['b'] == v['c'], 'mismatch'; assert v['b'] < 3",
            {f"b{n}": [f"c=={n}.0"] for n in (1, 2, 3)},
            [["b"]],
            1,
        ),
    ],
    ids=["a pair", "added", "removed", "moving together"],
)
def test_smallest_sets(tool, bad, works, requires, culprits, pins):
    states = lay_out(tool, "a1 b1 c1", bad, works=works, requires=requires)
    result = tool.measure("bisect", *states, "--pass-fail", "--plot=p.svg").json
    assert (result["verdict"], result["culprits"]) == ("regression", culprits)
    assert {f["package"] for f in result["findings"]} == {n for each in culprits for n in each}
    assert len(result["pins"]) == pins
    assert result["installs"]
    if requires:
        assert [(f["after"], f["moved"]) for f in result["findings"]] == [
            ("3.0", {"c": ["2.0", "3.0"]})
        ]


def test_states_that_measure_the_same_end_the_search(tool):
    outcome = tool.measure("bisect", *lay_out(tool, "a1 b1 c1 d1", "a2 b2 c2 d2"), "--json=r.json")
    assert (outcome.json["verdict"], outcome.json["culprits"], outcome.json["pins"]) == (
        "clean",
        [],
        [],
    )
    assert len([path for path in tool.cache.glob("envs/*") if path.is_dir()]) == 2
    table = tool.run("report", "r.json", "--verbose", "--plot=p.png", "--csv=r.csv").stdout
    assert "the bad state" in table.partition("Every release")[2]


def test_states_with_the_same_packages_build_nothing(tool):
    files = "--json=r.json", "--plot=p.png", "--csv=r.csv", "--markdown=r.md", "--pins=p.txt"
    outcome = tool.measure("bisect", *lay_out(tool, "a1", "a1"), "--check", *files)
    assert (outcome.status, outcome.json["changed"], list(tool.cache.glob("envs/*"))) == (0, {}, [])
    assert "install the same packages" in tool.run("report", "r.json").stdout


def test_grid_gives_what_each_upgrade_costs_and_charges_none_for_what_it_needs(tool):
    states = lay_out(tool, "a1 b1 c1", "a2 b2 c2", "v['b'] == 2", requires={"a2": ["b>=2"]})
    outcome = tool.measure("grid", *states)
    assert outcome.boundaries == {("b", "slower", "1.0", "2.0")}
    assert (outcome.json["pins"], len(outcome.json["cells"])) == (["b>=1.0,<2.0"], 5)


def test_two_venvs_are_left_as_they_are_and_what_has_no_wheel_is_held(tool):
    lay_out(tool, "a1", "a2")
    for name, version in (("good", "1.0"), ("bad", "2.0")):
        private = write_wheel(tool.folder / "private", "private", version, {"private.py": ""})
        make_venv(tool.folder / name, *tool.wheelhouse.glob(f"a-{version}-*"), private)
        private.unlink()
    tool.workload.write_text("import private\n" + tool.workload.read_text())
    before = snapshot(tool.folder / "good", tool.folder / "bad")
    result = tool.measure("bisect", "--good=good", VIRTUAL_ENV=str(tool.folder / "bad")).json
    assert result["changed"] == {"a": ["1.0", "2.0"], "private": ["1.0", "2.0"]}
    assert (result["verdict"], "private differs too" in result["reason"]) == ("inconclusive", True)
    assert snapshot(tool.folder / "good", tool.folder / "bad") == before


def test_conda_builds_that_no_wheel_stands_for_withhold_clean(tool):
    lay_out(tool, "a1 pure1", "a2 pure2")
    for side, version, blas in (("good", "1.0", "openblas"), ("bad", "2.0", "mkl")):
        make_venv(tool.folder / side, *tool.wheelhouse.glob(f"*-{version}-*"))
        (records := tool.folder / side / "conda-meta").mkdir()
        builds = ("a", version, "h1", "linux-64"), ("pure", version, "pyh1", "noarch")
        for each in (
            *builds,
            ("libblas", "3.9", blas, "linux-64"),
            ("zlib", "1", "h1", "linux-64"),
        ):
            record = dict(zip(("name", "version", "build", "subdir"), each, strict=True))
            (records / f"{'-'.join(each[:3])}.json").write_text(json.dumps(record))
    result = tool.measure("bisect", "--good=good", "--bad=bad").json
    assert result["verdict"] == "inconclusive"
    assert result["reason"].endswith("but libblas, conda's build of a differs too")
    assert result["changed"]["libblas"] == ["3.9 openblas", "3.9 mkl"]


def test_two_days(tool):
    lay_out(tool, "a1 b1", "a3 b2", works="v['a'] < 2")
    days = {"a-1.0": "01", "b-1.0": "01", "a-2.0": "03", "b-2.0": "03", "a-3.0": "07"}
    tool.index = write_dated_index(tool.wheelhouse, {k: f"2025-{m}-01" for k, m in days.items()})
    options = "--good=2025-02-01", "--bad=2025-04-01", "--with=a", "--with=b", "--pass-fail"
    result = tool.measure("bisect", *options).json
    assert result["changed"] == {"a": ["1.0", "2.0"], "b": ["1.0", "2.0"]}
    assert result["pins"] == ["a>=1.0,<2.0"]


@pytest.mark.parametrize("guilty", ["torch", "nvidia-cudnn-cu12"])
def test_torch_is_told_apart_from_its_cudnn_and_from_torchvision(tool, guilty):
    names = ("torch", "torchvision", "nvidia-cudnn-cu12", "nvidia-cuda-runtime-cu12")
    for side, versions in (("good", "1.0 1.0 9.1.0.70 12.4.1"), ("bad", "2.0 2.0 9.5.0.50 12.6.1")):
        torch, _, library, runtime = versions = versions.split()
        write_torch(tool.wheelhouse, torch, library, runtime[:4])
        write_wheel(tool.wheelhouse, "torchvision", torch, requires=[f"torch=={torch}"])
        write_wheel(tool.wheelhouse, "nvidia-cudnn-cu12", library)
        (tool.folder / side).write_text("".join(map("{}=={}\n".format, names, versions)))
    code = (
        f"from importlib.metadata import version; assert version('{guilty}')[:3] in ('1.0', '9.1')"
    )
    result = tool.measure(
        "bisect", "--good=good", "--bad=bad", "--pass-fail", "--", "python", "-c", code
    ).json
    assert result["culprits"] == [[guilty]]


def test_torch_is_bisected_across_a_cuda_major_whatever_pip_left_behind(tool):
    builds = {"1.0": ("9.1.0", "12"), "2.0": ("9.5.0", "12"), "3.0": ("9.9.0", "13")}
    for torch, (library, cuda) in builds.items():
        write_torch(tool.wheelhouse, torch, library, f"{cuda}.4")
        files = {"nvidia/cudnn/version.py": f"CUDA = {cuda}"}
        write_wheel(tool.wheelhouse, f"nvidia-cudnn-cu{cuda}", library, files)
    write_wheel(tool.wheelhouse, "nvidia-cublas-cu12", "12.4.1")
    old = "nvidia-cudnn-cu12==9.1.0\nnvidia-cublas-cu12==12.4.1\n"
    (tool.folder / "good").write_text(f"torch==1.0\n{old}")
    (tool.folder / "bad").write_text("torch==3.0\n" + old)
    code = "from nvidia.cudnn.version import CUDA; assert CUDA == 12"
    job = "--pass-fail", "--", "python", "-c", code
    result = tool.measure("bisect", "--good=good", "--bad=bad", *job).json
    assert [(f["package"], f["before"], f["after"]) for f in result["findings"]] == [
        ("torch", "2.0", "3.0")
    ]


def test_good_venv_keeps_the_files_that_a_leftover_once_held(tool):
    lay_out(tool, "a1", "a2")
    write_torch(tool.wheelhouse, "3.0", "9.9.0", "13.0")
    files = {"nvidia/cudnn/version.py": ""}
    for cuda in (12, 13):
        write_wheel(tool.wheelhouse, f"nvidia-cudnn-cu{cuda}", "9.9.0", files)
    same = [*tool.wheelhouse.glob("[nt]*.whl")]
    for side, version in (("good", "1.0"), ("bad", "2.0")):
        make_venv(tool.folder / side, *same, *tool.wheelhouse.glob(f"a-{version}-*"))
    code = "import nvidia.cudnn.version, importlib.metadata as m; assert m.version('a') < '2'"
    job = "--pass-fail", "--", "python", "-c", code
    assert tool.measure("bisect", "--good=good", "--bad=bad", *job).json["culprits"] == [["a"]]


BACKEND = """
import os, pathlib, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    pathlib.Path("litter.txt").touch()
    with zipfile.ZipFile(f"{folder}/mine-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mine.pth", os.path.abspath("src"))
        about = "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\nRequires-Dist: front>=1\\n"
        wheel.writestr("mine-1.dist-info/METADATA", about)
        wheel.writestr("mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
        wheel.writestr("mine-1.dist-info/RECORD", "")
    return "mine-1-py3-none-any.whl"
"""
PROJECT = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.9"
dependencies = ["front>=1"]

[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""


@pytest.mark.parametrize("guilty", ["front", "back"])
def test_advice_for_a_uv_project_passes_its_lock_check(tool, guilty):
    needs = {f"front{n}": ["back"] for n in (1, 2, 3)}
    lay_out(tool, "front1 back1", "front3 back3", works=f"v['{guilty}'] < 3", requires=needs)
    tool.workload.write_text("import mine\n" + tool.workload.read_text())
    (project := tool.folder / "mine/src").mkdir(parents=True)
    (project / "mine.py").touch()
    (project := project.parent).joinpath("backend.py").write_text(BACKEND)
    (project / "pyproject.toml").write_text(PROJECT)

    def run(*words):
        subprocess.run(words, cwd=project, check=True, capture_output=True)

    def uv(*words):
        run(find_uv_bin(), *words, "--no-index", f"--find-links={tool.wheelhouse}", "--no-cache")

    uv("lock", "--resolution=lowest")
    for words in (["init"], ["add", "."], ["commit", "-m", "one"]):
        run("git", "-c", "user.name=a", "-c", "user.email=a@a.test", *words)
    uv("lock", "--upgrade")
    before = snapshot(project)
    options = "--good=HEAD:uv.lock", "--project=mine", "--pass-fail"
    advice = tool.measure("bisect", *options).json["installs"][0]
    assert snapshot(project) == before
    if guilty == "front":
        assert (advice["commands"], advice["lines"]) == (["uv add 'front>=1,<3.0'"], [])
        uv("add", "--no-sync", "front>=1,<3.0")
    else:
        (project / advice["file"]).write_text(PROJECT + "\n".join(advice["lines"]))
        uv("lock")
    uv("lock", "--check")
    assert f'name = "{guilty}"\nversion = "2.0"' in (project / "uv.lock").read_text()


def test_project_with_an_axis_gets_its_declared_dependencies(tool):
    lay_out(tool, "a1 b1", "a2 b1", works="v['b'] and v['a'] < 2")
    tool.workload.write_text("import own\n" + tool.workload.read_text())
    (project := tool.folder / "app").mkdir()
    (project / "own.py").touch()
    (project / "pyproject.toml").write_text('[project]\nname = "app"\ndependencies = ["a>=2", "b"]')
    result = tool.measure("bisect", "--pkg=a=1..", "--project=app", "--pass-fail").json
    assert result["installs"][0]["lines"] == ['"a>=1.0,<2.0",']
    assert "cache" not in " ".join(result["reproduce"])
