"""Records the noise of real rounds, in which every cell holds the same code.

    python -m benchmarks.record_noise SOURCE ROUNDS FILE [--busy] NAME=VALUE...

The options are those of `grid`, and the axis is six releases of an empty package. Every fifth round
is cold, and every fourth is followed by one that times start-up alone. The rows are appended to
FILE, in the form of `noise.csv`.
"""

import argparse
import csv
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

from benchmarks.speed.common import busy_loops
from tests.support.wheels import write_wheel
from wheelbisect.api import commands, steps
from wheelbisect.config.options import RunOptions
from wheelbisect.measure.builder import CellBuilder
from wheelbisect.measure.executors.local import LocalExecutor
from wheelbisect.measure.journal import Header, Run
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.model import Round
from wheelbisect.progress import Silent

COPIES = 6
COLUMNS = "source", "case", "round", "purpose", "steady", "first", "cold"


def rounds(cases, count):
    for number in range(count):
        yield Round(cases, cold=number % 5 == 4, independent=number % 5 == 0)
        if number % 4 == 3:
            yield Round(dict(list(cases.items())[:2]), "start", alone=True, cold=number % 8 == 7)


def record(words, count, folder):
    for number in range(COPIES):
        write_wheel(folder, "same-code", f"1.{number}")
    words = {
        **words,
        "pkg": ["same-code=1"],
        "find-links": [*words.get("find-links", []), str(folder)],
    }
    request = commands.read_request("grid", RunOptions.of(words), [], quiet := Silent())
    machine = commands.preflight(request.config, commands.HostSystem())
    with steps.open_workspace(request.config, machine, [], quiet) as work:
        plan, run = work.plan, Run.start(folder, Header(1, ""))
        with closing(run), closing(LocalExecutor([plan.gpu], quiet, lambda: None)) as executor:
            builder = CellBuilder(plan, work.cache, run, quiet, lambda: None)
            sampler = ProcessSampler(plan, builder, run, executor, quiet)
            cases = {cell: [case.name for case in plan.config.cases] for cell in plan.cells}
            sampler.take([Round(cases)])  # it fills the caches
            for number, round in enumerate(rounds(cases, count)):
                for sample in sampler.take([round])[0]:
                    for case, result in sample.cases.items():
                        figures = (result.figures.get(metric) for metric in COLUMNS[4:])
                        yield case, number, round.purpose, *(f and f"{f:.5g}" for f in figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("source", str), ("rounds", int), ("file", Path)):
        parser.add_argument(name, type=kind)
    parser.add_argument("--busy", action="store_true", help="beside two busy loops")
    parser.add_argument("options", nargs="+", metavar="NAME=VALUE")
    given, words = parser.parse_args(), {}
    for name, _, value in (each.partition("=") for each in given.options):
        words.setdefault(name, []).append(value or "true")
    is_new = not given.file.exists()
    with (
        tempfile.TemporaryDirectory() as folder,
        given.file.open("a", newline="", buffering=1) as file,
        busy_loops() if given.busy else nullcontext(),
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([COLUMNS] * is_new)
        writer.writerows((given.source, *row) for row in record(words, given.rounds, Path(folder)))


if __name__ == "__main__":
    main()
