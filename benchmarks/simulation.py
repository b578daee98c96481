"""A sampler that replays measured noise around planted changes, for the real search to work on.

`noise.csv` has steady and first-call times for every source, and cold times for some cases of
`h100-quiet`. The other cold times are simulated from the first calls, and memory as a constant.
"""

import csv
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import median

from wheelbisect.analysis.findings import make_findings
from wheelbisect.analysis.verdict import cell_verdicts, judge
from wheelbisect.measure.workers.fork_server import MOST_FORKS
from wheelbisect.model import CaseResult, Question, Sample
from wheelbisect.progress import Silent
from wheelbisect.search.search import search

SOURCES = ("h100-quiet", "h100-noisy", "cpu-shared")
OUTLIER_FACTORS = 1.2, 3.0
MEMORY = 256 * 2**20
_ENOUGH_COLD = 8


@dataclass(frozen=True)
class Series:
    """The processes of one real case on one release."""

    warm: list  # (steady, first)
    cold: list  # (steady, cold)
    steady: float


@cache
def load_series(source):
    groups = defaultdict(lambda: defaultdict(list))
    with (Path(__file__).parent / "noise.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            if row["source"] == source:
                times = float(row["steady_s"]), float(row["first_s"])
                groups[row["case"], row["version"]][row["jit_cache"] == "empty"].append(times)
    return [
        Series(
            warm=rows[False],
            cold=rows[True] if len(rows[True]) >= _ENOUGH_COLD else rows[False],
            steady=median(steady for steady, _ in rows[False]),
        )
        for rows in groups.values()
    ]


@dataclass
class World:
    """`effect(versions, case)` gives a steady factor, a dict of factors by metric, or a status."""

    axes: dict
    effect: Callable = lambda versions, case: 1
    source: str = "h100-quiet"
    cases: int = 20
    outliers: float = 0
    wander: float = 0  # the machine's speed takes a random step of this size after each sample
    layout: float = 0  # each parent process makes all its forks this much slower or faster
    nodes: int = 1  # that take blocks at once
    node_spread: float = 0  # half of the blocks land on a node that is this much slower
    unused: tuple = ()
    moved: dict = field(default_factory=dict)  # what `swaps` answers
    whole: bool = False  # each case is a whole process: a sample is warm or cold, not both
    value: Callable | None = None  # `value(versions, case, cases)` is what the case returns


class ReplaySampler:
    def __init__(self, world, rng):
        self.world, self.rng = world, rng
        pool = load_series(world.source)
        self.series = {f"case{number}": rng.choice(pool) for number in range(world.cases)}
        self.samples, self.speed = 0, 1.0
        self.primed = defaultdict(set)
        self.effects, self.parents = {}, {}
        self.width, self.starts_cold = world.nodes, False

    def blocks(self, requests, cold, independent=False):
        alone = len(requests) == 1 and self.world.source != "cpu-shared" and not self.world.whole
        all_new = len(requests[0]) > 1 and not any(self.primed[cell] for cell in requests[0])
        self.starts_cold = alone and (cold or all_new)
        return [self.block(each, cold, independent) for each in requests]

    def block(self, requests, cold, independent):
        if self.world.node_spread:
            self.speed = 1 + self.world.node_spread * self.rng.randrange(2)
        order = self.rng.sample(list(requests), len(requests))
        samples = {cell: self.sample(cell, requests[cell], cold, independent) for cell in order}
        return [samples[cell] for cell in requests]

    def parents_luck(self, cell, independent):
        """Forks of one parent share its memory layout."""
        luck, forks = self.parents.get(cell, (1, MOST_FORKS))
        if self.world.layout and (independent or forks >= MOST_FORKS):
            luck, forks = math.exp(self.rng.gauss(0, self.world.layout)), 0
        self.parents[cell] = luck, forks + 1
        return luck

    def swaps(self, before, after):
        return self.world.moved

    def mismatch(self, reference, value):
        return "planted" if len(set(reference)) == 1 and value not in reference else ""

    def sample(self, cell, cases, cold, independent):
        if cell not in self.effects:
            self.effects[cell] = {case: self.world.effect(dict(cell), case) for case in self.series}
        effects = self.effects[cell]
        if effects[cases[0]] in ("uninstallable", "unsupported", "wrong-library"):
            return Sample(cell, effects[cases[0]], detail="planted")
        self.samples += 1
        self.speed *= math.exp(self.rng.gauss(0, self.world.wander))
        slowdown = self.speed * self.parents_luck(cell, independent)
        if self.rng.random() < self.world.outliers:
            slowdown *= self.rng.uniform(*OUTLIER_FACTORS)
        startup = ("cold" if cold else "first") if self.primed[cell].issuperset(cases) else None
        startup = "cold" if self.starts_cold and not self.primed[cell] else startup
        self.primed[cell].update(cases)
        results = {case: self.result(case, effects[case], slowdown, startup) for case in cases}
        for case, result in results.items():
            if self.world.whole:
                kept = {"first": "steady", "cold": "cold"}.get(startup)
                result.figures = {m: f for m, f in result.figures.items() if m in (kept, "memory")}
            if self.world.value and result.status == "ok":
                result.value = str(self.world.value(dict(cell), case, cases))
        used = [package for package, _ in cell if package not in self.world.unused]
        return Sample(cell, "ok", results, used=used)

    def result(self, case, effect, slowdown, startup):
        if isinstance(effect, str):
            return CaseResult(effect, detail="planted")
        factors = effect if isinstance(effect, dict) else {"steady": effect}
        series, factor = self.series[case], factors.get("steady", 1)
        rows = series.cold if startup == "cold" else series.warm
        steady, first = rows[int(self.rng.random() * len(rows))]
        figures = {
            "steady": steady * factor * slowdown,
            "memory": MEMORY * factors.get("memory", 1),
        }
        if startup:
            # A first call holds one steady call.
            first += min(steady, first) * (factor - 1)
            figures[startup] = first * factors.get(startup, 1) * slowdown
        return CaseResult("ok", figures)


@dataclass(frozen=True)
class Outcome:
    findings: list
    verdict: str
    environments: int
    samples: int
    state: object


def releases(count):
    return [f"1.{number}" for number in range(count)]


def position(version):
    return int(version.split(".")[1])


def simulate(world, rng, bisect=True, **options):
    sampler = ReplaySampler(world, rng)
    metrics = dict.fromkeys(sampler.series, ("steady", "cold", "memory")) if world.whole else {}
    question = Question(world.axes, list(sampler.series), bisect=bisect, metrics=metrics, **options)
    state = search(question, sampler, Silent())
    verdicts = cell_verdicts(state)
    findings = make_findings(
        state,
        verdicts,
        published=lambda package: world.axes.get(package) or world.moved[package],
        moved=lambda before, after: {},
    )
    verdict, _ = judge(state, verdicts)
    return Outcome(findings, verdict, len(sampler.effects), sampler.samples, state)
