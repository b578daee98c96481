"""Whole runs on the CPU, which are killed, pruned or cancelled, and must still be right.

    python -m benchmarks.faults kills|sharing|slurm

`slurm` needs SLURM_CONF from `.ci/slurm`, and an index with numpy. The others use made-up wheels.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed.common import report
from tests.support.tool import Tool, finish, processes_in, wait_until
from tests.support.wheels import FAST, SLOW, write_slugs, write_wheel

KILLS, PAIRS = 30, 5
OPTIONS = "--pkg", "slug=1", "--with", "held"
RIGHT = {("slug", "slower", "1.2", "1.3")}
WORKLOAD = """
import held, slug, subprocess
def bench_work():
    with open("started", "a") as started:
        started.write(".")
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
    return slug.work
"""


@contextmanager
def fresh_tool():
    """With an empty cache, and a wheel of enough files that builds take a while."""
    with tempfile.TemporaryDirectory() as folder:
        tool = Tool(Path(folder))
        write_slugs(tool.wheelhouse, [FAST] * 3 + [SLOW] * 2)
        write_wheel(tool.wheelhouse, "held", "1", {f"held/m{n}.py": "" for n in range(3000)})
        tool.workload.write_text(WORKLOAD)
        yield tool


def kill_and_resume(tool, delay, number):
    """Where the signal found it, and what went wrong."""
    process = tool.begin("bisect", *OPTIONS)
    time.sleep(delay)
    if process.poll() is not None:
        finish(process)
        return "", []
    building = any(not (f / "wheelbisect.json").exists() for f in tool.cache.glob("envs/*/"))
    process.send_signal(number)
    process.communicate()
    time.sleep(3)  # the guardians' grace
    left, kept = processes_in(tool.folder), tool.samples()
    if any(tool.cache.glob("runs/*/result.json")):
        return "", []
    outcome = tool.measure("bisect", *OPTIONS, "--resume")
    journal, started = tool.samples(), (tool.folder / "started").stat().st_size
    checks = {
        "a process was left": not left,
        "a wrong answer": outcome.boundaries == RIGHT,
        "a sample went unused": len(journal) == sum(c["samples"] for c in outcome.json["cells"]),
        "more than a round was lost": started <= len(journal) + len(outcome.json["cells"]),
    }
    stage = "building" if building else "sampling" if kept else "starting"
    return stage, [name for name, passed in checks.items() if not passed]


def kills():
    with fresh_tool() as tool:
        start = time.monotonic()
        finish(tool.begin("bisect", *OPTIONS))
        usual = time.monotonic() - start
    rng, stages, failures = random.Random(0), Counter(), []
    while stages.total() < KILLS:
        number = rng.choice([signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGHUP])
        with fresh_tool() as tool:
            stage, problems = kill_and_resume(tool, rng.uniform(0, usual), number)
        stages.update(filter(None, [stage]))
        failures += problems
        print(number.name, stage or "too late", *problems, flush=True)
    return report("kills", f"{dict(stages)}, faults: {failures}", not failures)


def sharing():
    right, removed, prunes = 0, Counter(), 0
    for _ in range(PAIRS):
        with fresh_tool() as tool:
            tool.measure("grid", "--pkg", "slug=1.1", "--with", "held")  # something to prune
            runs = [tool.begin(mode, *OPTIONS) for mode in ("grid", "bisect")]
            while any(run.poll() is None for run in runs):
                options = "--max-size=0", "--format=json", "--cache-dir", tool.cache
                removed.update(tool.run("cache", "prune", *options).json["removed"])
                prunes += 1
            right += sum(finish(run).boundaries == RIGHT for run in runs)
    figures = f"{right} of {2 * PAIRS} right, beside {prunes} prunes that removed {dict(removed)}"
    return report("sharing", figures, right == 2 * PAIRS)


def slurm():
    def answer(outcome):
        return outcome.boundaries, outcome.json["verdict"], outcome.json["pins"]

    def running_job():
        """One that is in the middle of a sample."""
        is_sampling = any(tool.cache.glob("runs/*/scratch/*"))
        return is_sampling and subprocess.check_output(["squeue", "-htR", "-o%i"]).split()

    with fresh_tool() as tool:
        command = "grid", "--matrix=numpy-unique", "--format=json", "--cache-dir", tool.cache
        local = answer(tool.run(*command))
        known, start = len(tool.samples()), time.monotonic()
        process = tool.start(*command, "--executor=slurm")
        wait_until(lambda: len(tool.samples()) > known, process)
        subprocess.run(["scancel", wait_until(running_job, process)[0]], check=True)
        outcome = finish(process)
    lost = [line for line in outcome.stderr.splitlines() if "runs again" in line]
    figures = f"{answer(outcome)} in {time.monotonic() - start:.0f} s; {lost}"
    return report("slurm", figures, answer(outcome) == local and len(lost) == 1)


if __name__ == "__main__":
    scenarios = {each.__name__: each for each in (kills, sharing, slurm)}
    if len(sys.argv) != 2 or sys.argv[1] not in scenarios:
        sys.exit(__doc__)
    sys.exit(not scenarios[sys.argv[1]]())
