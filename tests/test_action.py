import json
import sys
from pathlib import Path

import pytest

from tests.support.action import ACTION, run_steps
from tests.support.wheels import write_slugs

OPTIONS = "--no-index --find-links wheels \\\n--device cpu\r\n--workload job.py --pkg slug="


@pytest.fixture
def run(tool):
    """The step after the install, with this Python standing for the installed one."""
    python = tool.folder / "wheelbisect/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    write_slugs(tool.wheelhouse, ["return 1", "return 2"])
    steps = ACTION["runs"]["steps"][1:]
    return lambda inputs: run_steps(steps, tool.folder, inputs, PYTHONPATH=tool.checkout)


def test_regression_fails_the_step_and_is_summarised(run):
    status, outputs, summary = run({"args": f"{OPTIONS}1.0,latest"})
    assert (status, outputs["verdict"]) == (1, "regression")
    assert json.loads(outputs["pins"]) == ["slug>=1.0,<1.1"]
    assert summary == Path(outputs["markdown"]).read_text()
    assert outputs.keys() == ACTION["outputs"].keys()


def test_inconclusive_can_be_let_through(run):
    status, outputs, _ = run({"args": f"{OPTIONS}latest", "fail-on": " Regression"})
    assert (status, outputs["verdict"]) == (0, "inconclusive")


def test_inputs_are_text(run, tool):
    assert not any("${{" in step["run"] for step in ACTION["runs"]["steps"])
    status, outputs, summary = run(
        {"args": "--pkg $(touch a) `touch b`; touch c", "fail-on": "never"}
    )
    assert (status, outputs["pins"]) == (2, "[]")
    assert "no result" in summary
    assert not any((tool.folder / name).exists() for name in "abc")
