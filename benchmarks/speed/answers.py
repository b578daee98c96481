"""Whole runs on the CPU with default settings: is the answer right, and how soon does it come?

    python -m benchmarks.speed.answers [--runs 10] [NAME...]

Each scenario gets one run first that is not counted, and builds its environments.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.speed.common import TOOL, busy_loops, report
from tests.support.wheels import WORKLOAD, write_slugs

CHECKOUT = Path(__file__).parents[2]
FLAT = "--pkg", "numpy=2.2.0..2.2.6", "--workload", "numpy-unique:unique"


def made_up(bodies, job, *options):
    def prepare(folder):
        write_slugs(folder / "wheels", bodies)
        (folder / "job.py").write_text(job)
        return "--pkg", "slug=1", "--no-index", "--find-links", "wheels", *options

    return prepare


def loop(count):
    return f"sum(n * n % 7 for n in range({count}))"


def script(factor):
    bodies = [loop(2_000_000), loop(round(2_000_000 * factor))]
    return made_up(bodies, "import slug\nslug.work()", "--check", "--", "python", "job.py")


@dataclass(frozen=True)
class Scenario:
    prepare: Callable
    culprit: str | None  # None where the right verdict is `clean`
    least_right: float
    most_seconds: float = float("inf")  # the median
    busy: bool = False
    once: bool = False


AS_CASES = "--workload", "job.py"
SCENARIOS = {
    "flat": Scenario(lambda folder: FLAT, None, 0.9, 30),
    "flat-busy": Scenario(lambda folder: FLAT, None, 0.8, busy=True),
    "10%": Scenario(
        made_up([loop(20_000)] * 7 + [loop(22_000)] * 4, WORKLOAD, *AS_CASES), "1.7", 0.9
    ),
    "harmless-script": Scenario(script(1), None, 1, 30),
    "15%-script": Scenario(script(1.15), "1.1", 1),
    "100s-call": Scenario(
        made_up([0.01] * 7 + [100] * 4, WORKLOAD, *AS_CASES, "--budget", "30s"),
        "1.7",
        1,
        35,
        once=True,
    ),
}


def run(options, folder):
    """The seconds, the verdict, and the first release that it names as worse."""
    command = [*TOOL, "bisect", "--device=cpu", "--format=json", "--cache-dir=cache", *options]
    variables, start = {**os.environ, "PYTHONPATH": str(CHECKOUT)}, time.monotonic()
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    seconds, result = time.monotonic() - start, json.loads(done.stdout or sys.exit(done.stderr))
    worse = (f for f in result["findings"] if f["kind"] not in ("faster", "fixed"))
    named = next((f["after"] + "?" * bool(f["untested"]) for f in worse), None)
    found = (f"{f['after']} {f['case']} {f['metric']} {f['ratio']}" for f in result["findings"])
    print(f"  {seconds:.1f} s {result['verdict']}", *found, *result["pins"], sep="; ", flush=True)
    return seconds, result["verdict"], named


def measure(name, scenario, runs):
    with tempfile.TemporaryDirectory() as folder:
        options = scenario.prepare(Path(folder))
        if not scenario.once:
            run(options, folder)
        with busy_loops() if scenario.busy else nullcontext():
            outcomes = [run(options, folder) for _ in range(1 if scenario.once else runs)]
    expected = "regression" if scenario.culprit else "clean", scenario.culprit
    right = sum(outcome[1:] == expected for outcome in outcomes)
    wrong = sum(named not in (None, scenario.culprit) for *_, named in outcomes)
    seconds = median(seconds for seconds, *_ in outcomes)
    met = right >= scenario.least_right * len(outcomes) and seconds <= scenario.most_seconds
    figures = f"right in {right} of {len(outcomes)}, wrong in {wrong}, a median of {seconds:.1f} s"
    return report(name, figures, met and not wrong)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("names", nargs="*", help=", ".join(SCENARIOS).replace("%", "%%"))
    given = parser.parse_args()
    met = [measure(name, SCENARIOS[name], given.runs) for name in given.names or SCENARIOS]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
