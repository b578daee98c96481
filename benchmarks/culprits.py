"""How often `bisect --good` names the right packages among 200, on replayed noise.

    python -m benchmarks.culprits [--runs 1000] [--only TEXT]

Each package has 2 to 12 releases, and one in ten needs another. A run is right if it names exactly
the planted sets, and the planted release of each. Exits 1 if a row misses its target.
"""

import argparse
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from tabulate import tabulate

from benchmarks.simulation import FailsAtTimes, World, position, releases, simulate_states

PACKAGES = 200
LEAST_RIGHT, MOST_INNOCENT = 0.99, 0.002
# The sizes of the sets, what each does, the noise, and whether one package crashes without another.
ROWS = {
    "nothing": ((), 1, "cpu-busy", False),
    "one, 1.1x": ((1,), 1.1, "h200", False),
    "one, 1.2x": ((1,), 1.2, "cpu-busy", False),
    "one, 1.2x, a whole process": ((1,), 1.2, "cpu-whole", False),
    "one, 2x": ((1,), 2, "cpu", False),
    "a pair, 1.5x": ((2,), 1.5, "cpu-busy", False),
    "two apart, 1.5x each": ((1, 1), 1.5, "cpu-busy", False),
    "one, 1.5x, beside an undeclared need": ((1,), 1.5, "cpu-busy", True),
    "one that fails in 30% of runs": ((1,), FailsAtTimes(0.3), "cpu", False),
}


def run(row, seed, packages=PACKAGES):
    """Whether it is right, whether it named an innocent package, and its environments."""
    (sizes, harm, source, hides_a_need), rng = ROWS[row], random.Random(f"{row} {seed}")
    axes = {f"p{number}": releases(rng.randint(2, 12)) for number in range(packages)}
    first, second, *chosen = rng.sample(list(axes), 2 + sum(sizes))
    sets = [[chosen.pop() for _ in range(size)] for size in sizes]
    bad_from = {name: rng.randrange(1, len(axes[name])) for each in sets for name in each}
    others = [name for name in axes if name not in (*bad_from, first, second)]
    needs = {name: [rng.choice(others)] for name in rng.sample(list(axes), packages // 10)}

    def effect(versions, case):
        if hides_a_need and position(versions[first]) and not position(versions[second]):
            return "crashed"
        hits = [all(position(versions[name]) >= bad_from[name] for name in each) for each in sets]
        if case != "case0" or not any(hits):
            return 1
        return harm**2 if sum(hits) == 2 else harm

    is_timed, cases = not isinstance(harm, FailsAtTimes), 1 if source == "cpu-whole" else 3
    world = World(axes, effect, source, cases, outliers=0.02 * (seed % 2), build_seconds=1)
    untimed = frozenset(() if is_timed else (f"case{number}" for number in range(cases)))
    outcome = simulate_states(world, rng, needs, untimed=untimed)
    named = {(f.package, position(f.after)) for f in outcome.findings}
    is_right = outcome.result.culprits == sorted(map(sorted, sets)) and named == {*bad_from.items()}
    is_right &= outcome.verdict == ("regression" if sets else "clean")
    return is_right, any(name not in bad_from for name, _ in named), outcome.environments


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="")
    given, table, met = parser.parse_args(), [], True
    with ProcessPoolExecutor() as pool:
        for row in (row for row in ROWS if given.only in row):
            outcomes = pool.map(partial(run, row), range(given.runs), chunksize=10)
            rights, innocents, counts = zip(*outcomes, strict=True)
            right, innocent = sum(rights) / given.runs, sum(innocents) / given.runs
            met &= right >= LEAST_RIGHT and innocent <= MOST_INNOCENT
            spread = f"{median(counts):g} ({max(counts)})"
            table.append([row, ROWS[row][2], f"{right:.1%}", f"{innocent:.1%}", spread])
            print(*table[-1], sep=" | ", file=sys.stderr)
    headers = ["planted", "noise", "right", "innocent named", "environments (most)"]
    print(tabulate(table, headers, "github", disable_numparse=True))
    sys.exit(not met)


if __name__ == "__main__":
    main()
