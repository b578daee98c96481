"""Runs the real command line in a folder of its own."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.preloaded import run_preloaded
from tests.support.wheels import WORKLOAD

CHECKOUT = Path(__file__).parents[2]
_READ_AT_START = ("LD_PRELOAD", "PYTHON", "LC_", "LANG")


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


def wait_until(condition, process=None):
    """The deadline only turns a hang into a failure."""
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        assert not process or process.poll() is None, process.communicate()
        time.sleep(0.02)
    return found


def processes_in(folder):
    """Those that are alive and were started there."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            found += [int(link.parent.name)] * (link.readlink() == folder)
    return found


def finish(process):
    stdout, stderr = process.communicate()
    assert "Traceback" not in stderr, stderr
    return Outcome(process.returncode, stdout, stderr)


class Tool:
    checkout = CHECKOUT
    profiles = False
    index = None  # in place of the wheelhouse

    def __init__(self, folder):
        self.folder = folder
        self.wheelhouse = folder / "wheels"
        self.cache = folder / "cache"
        self.workload = folder / "job.py"
        self.wheelhouse.mkdir()
        self.workload.write_text(WORKLOAD)

    def start(self, *arguments, stdin=subprocess.DEVNULL, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "wheelbisect", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": str(CHECKOUT), **variables},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **variables):
        if any(name.startswith(_READ_AT_START) for name in variables):
            return finish(self.start(*arguments, **variables))
        variables = {**os.environ, "PYTHONPATH": str(CHECKOUT), **variables}
        outcome = Outcome(*run_preloaded(list(map(str, arguments)), self.folder, variables))
        assert "Traceback" not in outcome.stderr, outcome.stderr
        return outcome

    def samples(self):
        """The whole lines of the journals."""
        texts = (journal.read_text() for journal in self.cache.glob("runs/*/journal.jsonl"))
        return [json.loads(line) for text in texts for line in text.split("\n")[1:-1]]

    def resuming_after(self, worked):
        """What --resume should say. Noise may add rounds of the import alone, which count too."""
        slots = [each["slot"] for each in self.samples()]
        sizes = Counter(slot["block"] for slot in slots)
        finished = [slot for slot in slots if sizes[slot["block"]] == slot["size"]]
        assert sum("work" in slot["cases"] for slot in finished) == worked
        return f"Resuming with {len(finished)} samples"

    def kept_bytes(self):
        files = (file for file in self.cache.rglob("*") if file.is_file() and not file.is_symlink())
        return b"".join(file.read_bytes() for file in files)

    def arguments(self, command, *arguments):
        """For the made-up wheels.

        Calls that sleep are timed at the default threshold. A command that does little but start
        Python would take dozens of rounds to settle at that, and so gets a wide one.
        """
        has_job = any(str(each).startswith(("--pytest", "--asv")) for each in arguments)
        workload = () if "--" in arguments or has_job else ("--workload", self.workload)
        is_script = self.workload.suffix == ".py" and "bench_" not in self.workload.read_text()
        is_command = "--" in arguments or (workload and is_script)
        threshold = ("--threshold", "60%") if is_command else ()
        flat = "--no-index", "--find-links", self.wheelhouse
        return (
            *(command, *(("--index-url", self.index) if self.index else flat)),
            *("--cache-dir", self.cache),
            *(*workload, "--device", "cpu", *threshold),
            *("--format", "json", *["--no-profile"] * (not self.profiles), *arguments),
        )

    def begin(self, command, *arguments, **variables):
        return self.start(*self.arguments(command, *arguments), **variables)

    def measure(self, command, *arguments, **variables):
        return self.run(*self.arguments(command, *arguments), **variables)
