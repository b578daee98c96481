"""Runs the real command line in a folder of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.wheels import WORKLOAD

CHECKOUT = Path(__file__).parents[2]


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def statuses(self):
        return {"/".join(c["versions"].values()): c["status"] for c in self.json["cells"]}

    @property
    def boundaries(self):
        """No start-up findings: the start-up of a sleep is at the mercy of a busy machine."""
        found = (f for f in self.json["findings"] if f["metric"] in ("steady", "wall"))
        return {(f["package"], f["kind"], f["before"], f["after"]) for f in found}


class Tool:
    checkout = CHECKOUT

    def __init__(self, folder):
        self.folder = folder
        self.wheelhouse = folder / "wheels"
        self.cache = folder / "cache"
        self.workload = folder / "job.py"
        self.wheelhouse.mkdir()
        self.workload.write_text(WORKLOAD)

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "wheelbisect", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": str(CHECKOUT), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        stdout, stderr = process.communicate()
        assert "Traceback" not in stderr, stderr
        return Outcome(process.returncode, stdout, stderr)

    def arguments(self, command, *arguments):
        """For the made-up wheels, with a threshold far above a busy machine's noise."""
        workload = () if "--" in arguments else ("--workload", self.workload)
        return (
            *(command, "--no-index", "--find-links", self.wheelhouse, "--cache-dir", self.cache),
            *(*workload, "--device", "cpu", "--threshold", "60%"),
            *("--format", "json", *arguments),
        )

    def measure(self, command, *arguments, **variables):
        return self.run(*self.arguments(command, *arguments), **variables)
