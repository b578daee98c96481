"""Variables and Pythons as axes, and more axes than a grid could hold."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.wheels import FAST, SLOW, write_slugs

BY_MODE = f"time.sleep({SLOW} if os.environ.get('MODE', 'unset') in ('unset', 'a,b') else {FAST})"


def test_variable_gets_advice_in_place_of_a_pin(tool):
    write_slugs(tool.wheelhouse, [f"assert os.environ['HELD'] == 'x'; {BY_MODE}"])
    options = "--with", "slug", "--env", 'MODE=,quick/er,"a,b"', "--env", "HELD=x"
    outcome = tool.measure("bisect", *options, "--plot", "p.svg", "--json", "r.json", MODE="own")
    assert outcome.json["axes"] == {"$MODE": ["", "quick/er", "a,b"]}
    assert ("$MODE", "faster", "", "quick/er") in outcome.boundaries
    assert (outcome.json["verdict"], outcome.json["pins"]) == ("clean", [])
    assert [each["commands"] for each in outcome.json["installs"]] == [["export MODE=quick/er"]]
    assert "Use MODE=quick/er." in tool.run("report", "r.json").stdout


def test_one_release_has_nothing_between_to_warn_of(tool):
    write_slugs(tool.wheelhouse, [BY_MODE])
    options = "--pkg", "slug=1.0", "--env", "MODE=,quick", "--no-index", "--no-profile"
    result = tool.measure("bisect", *options).json
    assert result["pins"] == ["slug==1.0"]
    assert not any("No index was read" in note for note in result["notes"])


def test_worse_value_is_a_regression_and_the_innocent_package_has_no_pin(tool):
    write_slugs(tool.wheelhouse, [BY_MODE] * 2)
    outcome = tool.measure("grid", "--pkg", "slug=1..", "--env", "MODE=quick,", "--check")
    assert outcome.boundaries == {("$MODE", "slower", "quick", "")}
    assert (outcome.status, outcome.json["pins"]) == (1, [])
    assert outcome.json["installs"][0]["commands"] == ["export MODE=quick"]


def test_each_python_has_its_own_environment(tool):
    """A copy of this interpreter, which the job can tell by its folder."""
    home = Path(sys.base_prefix)
    (other := tool.folder / "other/bin").mkdir(parents=True)
    shutil.copy(Path(sys.executable).resolve(), other / "python3")
    other.with_name("lib").symlink_to(home / "lib")
    is_other = "'other' in os.path.realpath(sys.executable)"
    tool.workload.write_text(
        f"import os, sys, time\ndef bench_work():\n"
        f"    return lambda: time.sleep({SLOW} if {is_other} else {FAST})\n"
    )
    outcome = tool.measure("grid", "--python", f"{Path(sys.executable).resolve()},{other}/python3")
    first, second = outcome.json["axes"]["python"]
    assert outcome.boundaries == {("python", "slower", first, second)}
    assert (outcome.json["pins"], outcome.json["installs"][0]["form"]) == ([], "python")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--env", "MODE"], "is not NAME=VALUE"),
        (["--env", "MODE=1"], "nothing to vary"),
        (["--env", "A=1", "--env", "A=2"], "given twice"),
        (["--env", "HF_TOKEN=hunter2222,hunter3333"], "looks like a secret"),
        (["--env", "CUDA_VISIBLE_DEVICES=0,1"], "sets CUDA_VISIBLE_DEVICES itself"),
    ],
)
def test_refusal(tool, options, cause):
    outcome = tool.measure("grid", *options)
    assert (outcome.status, cause in outcome.stderr) == (2, True)
    assert "hunter" not in outcome.stderr


def test_param_given_twice_gets_a_warning(tool):
    write_slugs(tool.wheelhouse, [FAST])
    tool.workload.write_text("def bench_work(size=1):\n    return list\n")
    outcome = tool.measure("plan", "--pkg", "slug=1.0", "--param", "size=1", "--param", "size=2")
    assert "warning: --param size is given more than once" in outcome.stderr


def test_limit_on_cells_binds_grid_and_not_bisect(tool):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    axes = ["--pkg=slug=1..", *(f"--env=V{number}=a,b" for number in range(13))]
    assert "16384 combinations" in tool.measure("grid", *axes).stderr
    begun = tool.measure("bisect", *axes, "--budget=0.01s", "--format=table")
    assert "cells are more" not in begun.stderr
    assert "budget" in begun.stdout
