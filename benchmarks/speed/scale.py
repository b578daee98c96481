"""Planning, statistics and the report at 1,000 cells, against 100.

    python -m benchmarks.speed.scale

The plan is real, over made-up wheels. Samples are replayed from measured noise, 20 cases with one
step, and the time to make them is not counted. Each size runs in a process of its own.
"""

import json
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.simulation import ReplaySampler, World, position
from benchmarks.speed.common import report, timed
from tests.support.wheels import write_wheel
from wheelbisect.analysis.conclude import Conditions, conclude
from wheelbisect.api.steps import describe_setup
from wheelbisect.config.settings import read_config
from wheelbisect.doctor.preflight import preflight
from wheelbisect.explanation import FollowUp
from wheelbisect.model import Question
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.range_plan import open_plan
from wheelbisect.packages.target import Target
from wheelbisect.policy import Policy
from wheelbisect.progress import Silent
from wheelbisect.render.markdown import render_markdown
from wheelbisect.render.spreadsheet import render_csv
from wheelbisect.render.terminal import render_terminal
from wheelbisect.result import to_json
from wheelbisect.search.search import search_range
from wheelbisect.system.host import HostSystem

SHAPES = {"two axes": ("10x10", "40x25"), "one axis": ("100", "1000")}
REPEATS = 3


class UntimedSampler(ReplaySampler):
    seconds = 0

    def take(self, rounds):
        start = time.perf_counter()
        found = super().take(rounds)
        self.seconds += time.perf_counter() - start
        return found


def measure(sizes, seed, folder):
    for name, size in zip("ab", sizes, strict=False):
        for number in range(size):
            write_wheel(folder, name, f"1.{number}")
    (job := folder / "job.py").write_text("".join(f"def bench_case{n}(): ...\n" for n in range(20)))
    options = {"pkg": [f"{name}=1" for name in "ab"[: len(sizes)]], "workload": [str(job)]}
    config = read_config(options | {"device": ["cpu"], "cache-dir": [str(folder / "cache")]})

    def effect(versions, case):
        return 1.5 if case == "case0" and position(versions["a"]) >= sizes[0] // 2 else 1

    marks = [time.perf_counter()]
    machine = preflight(config, HostSystem())
    with open_plan(config, Sources((), (folder.as_uri(),)), Target(), Silent()) as plan:
        assert all(plan.recipe(cell).wheels for cell in plan.cells)
        sampler = UntimedSampler(World(plan.axes, effect), random.Random(seed))
        marks.append(time.perf_counter())
        outcome = search_range(
            Question(plan.axes, list(sampler.series)), Policy(), sampler, Silent()
        )
        marks.append(time.perf_counter())
        conditions = Conditions(describe_setup(plan, []), machine.summarise(on_gpu=False))
        result = conclude(outcome, FollowUp(), plan.inventory(outcome.evidence.records), conditions)
    for render in (render_terminal, render_markdown, render_csv, to_json):
        render(result)
    assert {finding.after for finding in result.findings} == {f"1.{sizes[0] // 2}"}
    parts = (
        marks[1] - marks[0],
        marks[2] - marks[1] - sampler.seconds,
        time.perf_counter() - marks[2],
    )
    return [sum(parts), *parts, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]


def main():
    if sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            return print(measure([*map(int, sys.argv[1].split("x"))], sys.argv[2], Path(folder)))
    met = []
    for title, shapes in SHAPES.items():
        middles = []
        for shape in shapes:
            runs = [timed([sys.executable, "-m", __spec__.name, shape, n]) for n in range(REPEATS)]
            middles.append(sorted(json.loads(output) for _, output in runs)[REPEATS // 2])
            line = "{:.2f} s: planning {:.2f}, statistics {:.2f}, report {:.2f}; {:.0f} MiB"
            print(shape, line.format(*middles[-1]))
        ratio, memory = middles[1][0] / middles[0][0], middles[1][-1]
        met.append(report(title, f"{ratio:.1f}x, {memory:.0f} MiB", ratio <= 12 and memory < 500))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
