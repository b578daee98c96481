"""How often the real search names the right release, on replayed noise with planted changes.

    python -m benchmarks.accuracy [--runs 1000] [--only TEXT]

Prints a Markdown table, and exits 1 if a row misses its target. Every run is seeded.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import product
from statistics import median

from tabulate import tabulate

from benchmarks.simulation import SOURCES, World, position, releases, simulate

SIZES = (11, 40)
SMALL = SIZES[:1]  # for rows that would take a second a run to simulate
OUTLIER_SHARES = (0, 0.02)
MOST_WRONG = 0.01
MOST_SAMPLES = 50
GUILTY = "case0"


@dataclass(frozen=True)
class Planted:
    effect: Callable
    # (package, the last release before the change, the first after it, kind)
    boundaries: tuple = ()
    second_axis: bool = False
    cause: str = "release"


def steps(*changes):
    """The effect of (position, factor) changes on the guilty case."""

    def effect(versions, case):
        here = position(versions["a"])
        return math.prod(factor for at, factor in changes if here >= at) if case == GUILTY else 1

    kinds = tuple(("a", at - 1, at, "slower" if factor > 1 else "faster") for at, factor in changes)
    return Planted(effect, kinds)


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

    return Planted(effect, (("a", broken - 1, broken + 1, "slower"),))


def pair(rng, count):
    starts = {package: rng.randrange(1, count) for package in "ab"}

    def effect(versions, case):
        both = all(position(versions[package]) >= at for package, at in starts.items())
        return 1.5 if both and case == GUILTY else 1

    boundaries = tuple((package, at - 1, at, "slower") for package, at in starts.items())
    return Planted(effect, boundaries, second_axis=True, cause="pair")


@dataclass(frozen=True)
class Row:
    name: str
    plant: Callable
    source: str
    least_right: float = 0
    least_clean: float = 0
    limits_cost: bool = False
    bisect: bool = True
    sizes: tuple = SIZES
    world: dict = field(default_factory=dict)  # how else it differs from the plain one


QUIET, NOISY, CPU = SOURCES
WHOLE = {"cases": 1, "whole": True}
NODES = {"nodes": 4, "node_spread": 0.3}
ROWS = [
    Row("nothing", nothing, QUIET, least_clean=0.9),
    Row("nothing", nothing, NOISY),
    Row("nothing", nothing, CPU),
    Row("1.1x step", one_step(1.1), QUIET, 0.99),
    Row("1.2x step", one_step(1.2), QUIET, 0.99, limits_cost=True),
    Row("2x step", one_step(2), NOISY, 0.99, limits_cost=True),
    Row("2x step", one_step(2), CPU, 0.99, limits_cost=True),
    Row("1.5x step", one_step(1.5), CPU, 0.9),
    *(Row("any step", any_step, source) for source in SOURCES),
    Row("two steps", two_steps, QUIET, 0.98),
    Row("window", window, QUIET, 0.98),
    Row("broken neighbour", broken_neighbour, QUIET, 0.98),
    Row("pair", pair, QUIET, 0.98),
    Row("nothing, drifting machine", nothing, QUIET, world={"wander": 0.01}),
    Row("nothing, unlucky parents", nothing, QUIET, sizes=SMALL, world={"layout": 0.03}),
    Row("nothing, uneven nodes", nothing, QUIET, world=NODES),
    Row("nothing, uneven nodes, grid", nothing, QUIET, bisect=False, sizes=SMALL, world=NODES),
    Row("1.2x step, uneven nodes", one_step(1.2), QUIET, 0.99, world=NODES),
    *(Row("nothing, grid", nothing, source, bisect=False, sizes=SMALL) for source in SOURCES),
    Row("nothing, one whole process", nothing, CPU, world=WHOLE),
    Row("2x step, one whole process", one_step(2), CPU, 0.99, world=WHOLE),
]


@dataclass(frozen=True)
class Score:
    right: bool
    wrong: bool
    clean: bool
    environments: int
    samples: int


def score(row_number, count, outliers, run):
    row = ROWS[row_number]
    rng = random.Random(f"{row.name} {row.source} {count} {outliers} {run}")
    planted = row.plant(rng, count)
    axes = {package: releases(count) for package in ("ab" if planted.second_axis else "a")}
    world = World(axes, planted.effect, row.source, outliers=outliers, **row.world)
    outcome = simulate(world, rng, bisect=row.bisect)
    named = {(f.package, position(f.before), position(f.after), f.kind) for f in outcome.findings}
    wrong = not all(_holds_a_change(finding, planted) for finding in outcome.findings)
    exact = named == set(planted.boundaries) and not wrong
    exact &= all(finding.cause == planted.cause for finding in outcome.findings)
    right = exact and (outcome.verdict == "regression") == bool(planted.boundaries)
    return Score(right, wrong, outcome.verdict == "clean", outcome.environments, outcome.samples)


def _holds_a_change(finding, planted):
    """A span that holds a planted change is not exact, but it blames no innocent release."""
    return finding.case == GUILTY and any(
        (package, kind) == (finding.package, finding.kind)
        and position(finding.before) <= before
        and position(finding.after) >= after
        for package, before, after, kind in planted.boundaries
    )


def summarise(row, count, scores):
    """The row's figures, and the targets that they miss."""
    right, wrong, clean = (
        sum(getattr(each, name) for each in scores) / len(scores)
        for name in ("right", "wrong", "clean")
    )
    environments = median(each.environments for each in scores)
    samples = median(each.samples for each in scores)
    targets = {
        "right": right >= row.least_right,
        "wrong": wrong <= MOST_WRONG,
        "clean": clean >= row.least_clean,
        "environments": not row.limits_cost or environments <= math.ceil(math.log2(count)) + 4,
        "samples": not row.limits_cost or samples <= MOST_SAMPLES,
    }
    figures = [f"{right:.1%}", f"{wrong:.1%}", f"{clean:.1%}", f"{environments:g}", f"{samples:g}"]
    return figures, [name for name, met in targets.items() if not met]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="", help="rows whose name and source hold this text")
    options = parser.parse_args()
    table, missed = [], False
    with ProcessPoolExecutor() as pool:
        for (number, row), count in product(enumerate(ROWS), SIZES):
            if options.only not in f"{row.name} {row.source}" or count not in row.sizes:
                continue
            results = []
            for outliers in OUTLIER_SHARES:
                runs = [(number, count, outliers, run) for run in range(options.runs)]
                scores = list(pool.map(score, *zip(*runs, strict=True), chunksize=25))
                results.append(summarise(row, count, scores))
            misses = sorted({name for _, names in results for name in names})
            missed |= bool(misses)
            figures = [" / ".join(both) for both in zip(*(f for f, _ in results), strict=True)]
            table.append([row.name, row.source, count, *figures, ", ".join(misses)])
            print(*table[-1], sep=" | ", file=sys.stderr, flush=True)
    headers = ["planted", "noise", "releases", "right", "wrong", "clean", "environments"]
    print(tabulate(table, [*headers, "samples", "missed"], tablefmt="github"))
    sys.exit(missed)


if __name__ == "__main__":
    main()
