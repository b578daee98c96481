"""Runs the steps of action.yml as a runner would."""

import os
import re
import subprocess

import yaml

from tests.support.tool import CHECKOUT

ACTION = yaml.safe_load((CHECKOUT / "action.yml").read_text())


def run_steps(steps, folder, inputs, **variables):
    """Returns the last status, the outputs and the summary."""
    inputs = {name: each.get("default") for name, each in ACTION["inputs"].items()} | inputs
    files = {name: folder / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    for file in files.values():
        file.write_text("")
    variables |= {**files, "RUNNER_TEMP": folder, "GITHUB_ACTION_PATH": CHECKOUT}
    for step in steps:
        given = {
            name: inputs[re.fullmatch(r"\$\{\{ inputs\.(\S+) \}\}", value)[1]]
            for name, value in step["env"].items()
        }
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        if status := subprocess.run(
            shell, cwd=folder, env=os.environ | variables | given
        ).returncode:
            break
    outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
    return status, outputs, files["GITHUB_STEP_SUMMARY"].read_text()
