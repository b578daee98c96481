"""How often the search of a calls file is right, on replayed noise with planted changes.

    python -m benchmarks.sweeps [--runs 200] [--only TEXT]

call_noise.csv has the kernel times, in nanoseconds, of 510 attention calls on an H200. Each column
is one process, of seven releases between which no call changed. Every run is seeded. Prints a
Markdown table, and exits 1 if a row misses its target.
"""

import argparse
import math
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from tabulate import tabulate

from benchmarks.simulation import World, analyse, position, releases
from wheelbisect.calls import Attention, Tensor
from wheelbisect.model import CallResult, CaseResult, Question, Sample
from wheelbisect.policy import Policy
from wheelbisect.progress import Silent
from wheelbisect.search.search import search_range

CASE = "calls"
RECORDED = np.log(np.loadtxt(Path(__file__).with_name("call_noise.csv"), delimiter=",", skiprows=1))
LEVELS = np.exp(RECORDED.mean(axis=1)) / 1e9  # from the shortest call to the longest
NOISE = (RECORDED - RECORDED.mean(axis=1, keepdims=True)) * math.sqrt(7 / 6)
ALIKE = 10  # a call may get the noise of any that is so near it in length
MOST_WRONG = 0.002


def make_calls(count):
    tensors = {line: Tensor((1, 1, line + 1, 64), "bfloat16") for line in range(count)}
    return {line: Attention(each, each, each) for line, each in tensors.items()}


class CallsSampler:
    """`effect` gives, for a cell's versions, what differs in each line: a factor, or a status.

    It may also be a pair of a status and how often that comes.
    """

    def __init__(self, count, effect, seed, loudness=1, width=1, fits=16):
        self._effect, self._loudness, self._fits, self.width = effect, loudness, fits, width
        self._rng, self._lines = np.random.default_rng(seed), np.arange(count)
        self.rounds = []

    def take(self, rounds):
        self.rounds += rounds
        return [self._round(round) for round in rounds]

    def vet(self, fast, slow, case):
        pass

    def swaps(self, before, after):
        return {}

    def _round(self, round):
        speed = 1 + 0.3 * self._rng.integers(self.width)  # of its device
        return [self._sample(cell, round, speed) for cell in round.cases]

    def _sample(self, cell, round, speed):
        lines = np.array(round.calls[cell][CASE]) if round.calls else self._lines
        lines = lines[:1] if round.purpose == "check" else lines
        rng, rows = self._rng, lines * len(LEVELS) // len(self._lines)
        near = np.clip(rows + rng.integers(-ALIKE, ALIKE + 1, len(rows)), 0, len(LEVELS) - 1)
        noise = NOISE[near, rng.integers(NOISE.shape[1])] * rng.choice([-1, 1]) * self._loudness
        effects, by_call = self._effect(dict(cell)), {}
        for line, seconds in zip(lines.tolist(), LEVELS[rows] * np.exp(noise) * speed, strict=True):
            effect = effects.get(line, 1)
            if isinstance(effect, tuple):
                effect = effect[0] if rng.random() < effect[1] else 1
            if isinstance(effect, str):
                timed = float(seconds) if effect == "wrong-result" else 0
                by_call[line] = CallResult(effect, timed, detail=f"planted {effect}")
            else:
                by_call[line] = CallResult("ok", float(seconds * effect))
        used, results = [package for package, _ in cell], {CASE: CaseResult("ok", by_call=by_call)}
        return Sample(cell, "ok", results, used=used, seconds=len(lines) / 500, fits=self._fits)


def simulate_calls(axes, sampler, calls, **options):
    question = Question(axes, [CASE], calls={CASE: calls}, **options)
    return analyse(World(axes, None), search_range(question, Policy(), sampler, Silent()))


@dataclass(frozen=True)
class Row:
    name: str
    plant: Callable  # from a generator and the lines, to what changes from one release on
    verdict: str = "clean"
    calls: int = 500
    releases: int = 13
    loudness: float = 1
    bisect: bool = False
    least_found: float = 0.99  # of the planted changes


def some(count, effect):
    """Among the longest fifth of the calls, in which such a change is over a microsecond."""
    return lambda rng, calls: dict.fromkeys(
        rng.choice(range(calls * 4 // 5, calls), count, replace=False).tolist(), effect
    )


NOTHING = some(0, 1)
ROWS = [
    Row("nothing", NOTHING),
    Row("nothing", NOTHING, calls=5000),
    Row("nothing", NOTHING, releases=2),
    Row("nothing, 5 times the noise", NOTHING, loudness=5),
    Row("nothing, 5 times the noise", NOTHING, calls=5000, releases=2, loudness=5),
    Row("12 calls 8% slower", some(12, 1.08)),
    Row("12 calls 8% slower", some(12, 1.08), calls=5000),
    Row("12 calls 20% slower, 5 times the noise", some(12, 1.2), loudness=5, least_found=0.9),
    Row("one call 2.5x slower", some(1, 2.5), "regression"),
    Row("9 calls wrong", some(9, "wrong-result"), "regression"),
    Row("9 calls wrong, bisect", some(9, "wrong-result"), "regression", bisect=True),
    Row("one call refused", some(1, "unsupported"), "regression", releases=2),
]


def score(number, run):
    """Whether the verdict is right, and counts of changes: planted, found, false, and held."""
    row, rng = ROWS[number], np.random.default_rng([number, run])
    first, planted = int(rng.integers(1, row.releases)), row.plant(rng, row.calls)
    sampler = CallsSampler(
        row.calls, lambda v: planted if position(v["a"]) >= first else {}, rng, row.loudness
    )
    axes = {"a": releases(row.releases)}
    result = simulate_calls(axes, sampler, make_calls(row.calls), bisect=row.bisect)
    found = false = held = timed = 0
    for each in result.changed_calls:
        effect = planted.get(int(each.name.partition(":")[2]))
        is_true = effect and (position(each.before), position(each.after)) == (first - 1, first)
        found, false = found + bool(is_true), false + (not is_true)
        if is_true and each.interval:
            timed, held = timed + 1, held + (each.interval[0] <= effect <= each.interval[1])
    # Many slower calls can add up to a slower total.
    is_total = any(each.case == CASE and position(each.after) == first for each in result.findings)
    is_right = result.verdict == row.verdict or (bool(planted) and is_total)
    return is_right, len(planted), found, false > 0, timed, held, len(sampler.rounds)


def summarise(row, scores):
    right, planted, found, wrong, timed, held, rounds = zip(*scores, strict=True)
    targets = {
        "verdict": sum(right) >= math.floor(0.99 * len(scores)),
        "found": sum(found) >= math.floor(row.least_found * sum(planted)),
        "wrong": sum(wrong) <= MOST_WRONG * len(scores),
        "intervals": sum(timed) - sum(held) <= math.ceil(2 * Policy.tail * sum(timed)),
    }
    pairs = (right, len(scores)), (found, sum(planted)), (wrong, len(scores)), (held, sum(timed))
    shares = [f"{sum(part) / whole:.1%}" if whole else "" for part, whole in pairs]
    return [*shares, f"{median(rounds):g}"], [name for name, met in targets.items() if not met]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="")
    options, table = parser.parse_args(), []
    with ProcessPoolExecutor() as pool:
        for number, row in enumerate(ROWS):
            if options.only in row.name:
                scores = list(pool.map(partial(score, number), range(options.runs)))
                figures, misses = summarise(row, scores)
                table.append([row.name, row.calls, row.releases, *figures, ", ".join(misses)])
                print(*table[-1], sep=" | ", file=sys.stderr, flush=True)
    headers = ["planted", "calls", "releases", "verdict", "found", "wrong", "intervals hold"]
    print(tabulate(table, [*headers, "rounds", "missed"], tablefmt="github"))
    sys.exit(any(row[-1] for row in table))


if __name__ == "__main__":
    main()
