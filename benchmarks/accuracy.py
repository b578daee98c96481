"""How often the real search names the right release, on replayed noise with planted changes.

    python -m benchmarks.accuracy [--runs 2000] [--only TEXT] [--without looks|confirmation]

Prints a Markdown table, and exits 1 if a row misses its target. Every run is seeded.
`--without` takes a safeguard out, to show that the targets depend on it.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from unittest import mock

from tabulate import tabulate

from benchmarks.simulation import SOURCES, World, position, releases, simulate
from wheelbisect.phrases import MAIN
from wheelbisect.policy import Policy
from wheelbisect.search import confirmation

SIZES = (11, 40)
OUTLIER_SHARES = (0, 0.02)
MOST_WRONG = MOST_FALSE_CLEAN = 0.002
THRESHOLD = 1.05
MOST_SAMPLES = 50
CASES = 5
GUILTY = "case0"


@dataclass(frozen=True)
class Planted:
    effect: Callable
    # (package, the last release before the change, the first after it, kind)
    boundaries: tuple = ()
    second_axis: bool = False
    cause: str = "release"
    worst: float = 1  # the slowest release against the first


def steps(*changes):
    """The effect of (position, factor) changes on the guilty case."""

    def effect(versions, case):
        here = position(versions["a"])
        return math.prod(factor for at, factor in changes if here >= at) if case == GUILTY else 1

    kinds = tuple(("a", at - 1, at, "slower" if factor > 1 else "faster") for at, factor in changes)
    return Planted(effect, kinds, worst=max([1, *(factor for _, factor in changes)]))


def nothing(rng, count):
    return steps()


def one_step(factor):
    return lambda rng, count: steps((rng.randrange(1, count), factor))


def any_step(rng, count):
    """From 1% to 200% slower, evenly in the logarithm, so many lie near the threshold."""
    return steps((rng.randrange(1, count), 1 + 0.01 * 200 ** rng.random()))


def two_steps(rng, count):
    return steps(*((at, 1.5) for at in rng.sample(range(1, count), 2)))


def window(rng, count):
    length = rng.randint(math.ceil(count / 4), count // 2)
    start = rng.randrange(1, count - length)
    return steps((start, 1.5), (start + length, 1 / 1.5))


def broken_neighbour(rng, count):
    """The last good release or the first slow one cannot be installed."""
    at = rng.randrange(2, count - 1)
    broken, step = at - rng.randrange(2), steps((at, 1.5))

    def effect(versions, case):
        return "uninstallable" if position(versions["a"]) == broken else step.effect(versions, case)

    return Planted(effect, (("a", broken - 1, broken + 1, "slower"),), worst=1.5)


def pair(rng, count):
    starts = {package: rng.randrange(1, count) for package in "ab"}

    def effect(versions, case):
        both = all(position(versions[package]) >= at for package, at in starts.items())
        return 1.5 if both and case == GUILTY else 1

    boundaries = tuple((package, at - 1, at, "slower") for package, at in starts.items())
    return Planted(effect, boundaries, second_axis=True, cause="pair", worst=1.5)


@dataclass(frozen=True)
class Row:
    name: str
    plant: Callable
    source: str
    least_right: float = 0
    least_clean: float = 0
    most_clean: float = 1
    limits_cost: bool = False
    intervals_hold: bool = True
    bisect: bool = True
    sizes: tuple = SIZES
    world: dict = field(default_factory=dict)  # how else it differs from the plain one


GPU, CPU, BUSY, WHOLE = SOURCES
NODES = {"nodes": 4, "node_spread": 0.3}
ROWS = [
    *(Row("nothing", nothing, source, least_clean=0.95) for source in SOURCES),
    Row("nothing, 20 cases", nothing, GPU, least_clean=0.95, world={"cases": 20}),
    Row("1.1x step", one_step(1.1), GPU, 0.99),
    *(Row("1.1x step", one_step(1.1), source, 0.9) for source in SOURCES[1:]),
    Row("1.2x step", one_step(1.2), GPU, 0.99, limits_cost=True),
    Row("1.5x step", one_step(1.5), BUSY, 0.9),
    *(Row("2x step", one_step(2), source, 0.99, limits_cost=True) for source in (GPU, BUSY, WHOLE)),
    *(Row("any step", any_step, source) for source in (GPU, BUSY)),
    # Its interval is a 99% one, and `clean` rests on one side of that.
    Row(
        "step at the threshold",
        one_step(THRESHOLD),
        CPU,
        most_clean=Policy.tail,
        sizes=(2,),
        world={"cases": 1, "scatter": 0.03},
    ),
    Row("two steps", two_steps, GPU, 0.98),
    Row("window", window, GPU, 0.98),
    Row("broken neighbour", broken_neighbour, GPU, 0.98),
    Row("pair", pair, GPU, 0.98),
    Row("nothing, drifting machine", nothing, GPU, least_clean=0.95, world={"wander": 0.01}),
    # A cell's rounds count as independent, which the forks of one unlucky server are not.
    Row(
        "nothing, unlucky servers",
        nothing,
        GPU,
        sizes=(11,),
        world={"layout": 0.03},
        intervals_hold=False,
    ),
    Row("nothing, uneven nodes", nothing, GPU, least_clean=0.95, world=NODES),
    Row("1.2x step, uneven nodes", one_step(1.2), GPU, 0.99, world=NODES),
    *(
        Row("nothing, grid", nothing, source, least_clean=0.95, bisect=False, sizes=(11,))
        for source in (GPU, CPU)
    ),
]


def _believe(evidence, trial):
    return dict.fromkeys(trial.open, True)


SAFEGUARDS = ("looks", "confirmation")


@dataclass(frozen=True)
class Score:
    right: bool
    wrong: bool
    clean: bool
    false_clean: bool
    environments: int
    spare_environments: int  # below what a bisection of that range may take
    samples: int
    intervals: int  # that the result prints
    misses: int  # of those, that do not hold the true ratio
    steps: int  # the intervals of findings alone
    step_misses: int


def score(row_number, run, without=None):
    """The runs of a row go through its sizes, with and without outliers."""
    row = ROWS[row_number]
    rng = random.Random(f"{row.name} {row.source} {run}")
    outliers, count = OUTLIER_SHARES[run % 2], row.sizes[run // 2 % len(row.sizes)]
    planted = row.plant(rng, count)
    axes = {package: releases(count) for package in ("ab" if planted.second_axis else "a")}
    details = {"cases": 1 if row.source == WHOLE else CASES} | row.world
    world = World(axes, planted.effect, row.source, outliers=outliers, **details)
    policy = Policy(looks=0.2) if without == "looks" else Policy()
    believing = mock.patch.object(confirmation, "_judge_figures", _believe)
    with believing if without == "confirmation" else nullcontext():
        outcome = simulate(world, rng, row.bisect, policy)
    named = {(f.package, position(f.before), position(f.after), f.kind) for f in outcome.findings}
    wrong = not all(_holds_a_change(finding, planted) for finding in outcome.findings)
    exact = named == set(planted.boundaries) and not wrong
    exact &= all(finding.cause == planted.cause for finding in outcome.findings)
    right = exact and (outcome.verdict == "regression") == bool(planted.boundaries)
    clean = outcome.verdict == "clean"
    false_clean = clean and planted.worst >= 2 * THRESHOLD - 1 - 1e-9
    spare = math.ceil(math.log2(count)) + 4 - outcome.environments
    of_steps = list(_steps_hold(outcome.result, planted))
    held = [*of_steps, *_cells_hold(outcome.result, planted)]
    costs = outcome.environments, spare, outcome.samples
    return Score(
        right,
        wrong,
        clean,
        false_clean,
        *costs,
        len(held),
        held.count(False),
        len(of_steps),
        of_steps.count(False),
    )


def _steps_hold(result, planted):
    """For each steady or wall interval of a finding, whether it holds the true ratio."""
    for finding in (*result.findings, *result.small_changes):
        if finding.interval and finding.metric in MAIN:
            versions = result.baseline | finding.given
            before, after = (
                planted.effect(versions | {finding.package: version}, finding.case)
                for version in (finding.before, finding.after)
            )
            yield finding.interval[0] <= after / before <= finding.interval[1]


def _cells_hold(result, planted):
    for cell in result.cells:
        for case, report in cell.cases.items():
            for metric, figure in report.metrics.items():
                if figure.interval and metric in MAIN:
                    true = planted.effect(cell.versions, case) / planted.effect(
                        result.baseline, case
                    )
                    yield figure.interval[0] <= true <= figure.interval[1]


def _holds_a_change(finding, planted):
    """A span that holds a planted change is not exact, but it blames no innocent release."""
    return finding.case == GUILTY and any(
        (package, kind) == (finding.package, finding.kind)
        and position(finding.before) <= before
        and position(finding.after) >= after
        for package, before, after, kind in planted.boundaries
    )


def summarise(row, scores):
    """The row's figures, and the targets that they miss by a whole run or more."""
    right, wrong, clean, false_clean = (
        sum(getattr(each, name) for each in scores)
        for name in ("right", "wrong", "clean", "false_clean")
    )
    environments, spare, samples = (
        median(getattr(each, name) for each in scores)
        for name in ("environments", "spare_environments", "samples")
    )
    runs, intervals = len(scores), sum(each.intervals for each in scores)
    misses, steps, step_misses = (
        sum(getattr(each, name) for each in scores) for name in ("misses", "steps", "step_misses")
    )
    targets = {
        "right": right >= math.floor(row.least_right * runs),
        "wrong": wrong <= MOST_WRONG * runs,
        "clean": math.floor(row.least_clean * runs) <= clean <= math.ceil(row.most_clean * runs),
        "false clean": false_clean <= MOST_FALSE_CLEAN * runs,
        "intervals": not row.intervals_hold or misses <= math.ceil(2 * Policy.tail * intervals),
        "environments": not row.limits_cost or spare >= 0,
        "samples": not row.limits_cost or samples <= MOST_SAMPLES,
    }
    shares = [f"{count / runs:.2%}" for count in (right, wrong, clean, false_clean)]
    shares.append(f"{1 - misses / intervals:.2%}")
    shares.append(f"{1 - step_misses / steps:.1%}" if steps else "")
    return [*shares, f"{environments:g}", f"{samples:g}"], [
        n for n, met in targets.items() if not met
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--only", default="", help="rows whose name and source hold this text")
    parser.add_argument("--without", choices=SAFEGUARDS)
    options, table = parser.parse_args(), []
    with ProcessPoolExecutor() as pool:
        for number, row in enumerate(ROWS):
            if options.only in f"{row.name} {row.source}":
                one = partial(score, number, without=options.without)
                figures, misses = summarise(
                    row, list(pool.map(one, range(options.runs), chunksize=10))
                )
                table.append([row.name, row.source, *figures, ", ".join(misses)])
                print(*table[-1], sep=" | ", file=sys.stderr, flush=True)
    headers = ["planted", "noise", "right", "wrong", "clean", "false clean", "intervals hold"]
    print(
        tabulate(
            table, [*headers, "of findings", "environments", "samples", "missed"], tablefmt="github"
        )
    )
    sys.exit(any(row[-1] for row in table))


if __name__ == "__main__":
    main()
