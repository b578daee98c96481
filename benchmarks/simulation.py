"""A sampler that replays recorded rounds around planted changes, for the real search to work on.

`noise.csv` comes from `record_noise.py`. Each simulated round draws a recorded one for each case,
and deals its processes out to the cells. Memory is simulated as a constant.
"""

import csv
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from statistics import median

from wheelbisect.analysis.conclude import Conditions, conclude, reported_cells
from wheelbisect.explanation import FollowUp
from wheelbisect.measure.turns import WATCHED_CALLS
from wheelbisect.measure.workers.fork_server import MOST_FORKS
from wheelbisect.model import CaseResult, Changes, Inventory, Question, Sample
from wheelbisect.policy import Policy
from wheelbisect.progress import Silent
from wheelbisect.result import Machine, Setup
from wheelbisect.search.judge import Assessment
from wheelbisect.search.search import search_range
from wheelbisect.search.states import search_states

SOURCES = ("h200", "cpu", "cpu-busy", "cpu-whole")
OUTLIER_FACTORS = 1.2, 3.0
MEMORY = 256 * 2**20
VOID = ("uninstallable", "unsupported", "wrong-library")


@dataclass(frozen=True)
class Series:
    """The rounds of one real case. Each is a list of its processes' figures."""

    rounds: dict  # by purpose and metric
    steady: float


@cache
def load_series(source):
    cases = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    with (Path(__file__).parent / "noise.csv").open(newline="") as file:
        for row in (row for row in csv.DictReader(file) if row["source"] == source):
            for metric in filter(row.get, ("steady", "first", "cold")):
                cases[row["case"]][row["purpose"], metric][row["round"]].append(float(row[metric]))
    return [
        Series(
            {key: list(rounds.values()) for key, rounds in found.items()},
            median(map(median, found["time", "steady"].values())),
        )
        for found in cases.values()
    ]


@dataclass(frozen=True)
class FailsAtTimes:
    share: float


@dataclass
class World:
    """`effect(versions, case)` gives a steady factor, a dict of factors by metric, or a failure."""

    axes: dict
    effect: Callable = lambda versions, case: 1
    source: str = "h200"
    cases: int = 20
    outliers: float = 0
    scatter: float = 0  # further noise in each process, as a standard deviation
    wander: float = 0  # the machine's speed takes a random step of this size after each round
    layout: float = 0  # each fork server makes all its forks this much slower or faster
    nodes: int = 1  # that take rounds at once
    node_spread: float = 0  # half of the rounds land on a node that is this much slower
    unused: tuple = ()
    moved: dict = field(default_factory=dict)  # what `swaps` answers
    published: dict = field(default_factory=dict)  # where the index has more than the axes
    value: Callable | None = None  # `value(versions, case, cases)` is what the case returns
    build_seconds: float = 60  # a cuDNN that must be downloaded
    fits: int = 16

    @property
    def whole(self):
        return self.source == "cpu-whole"


class ReplaySampler:
    def __init__(self, world, rng):
        self.world, self.rng, self.width = world, rng, world.nodes
        pool = load_series(world.source)
        self.series = {f"case{number}": rng.choice(pool) for number in range(world.cases)}
        self.samples, self.speed = 0, 1.0
        self.primed = defaultdict(set)
        self.effects, self.servers = {}, {}

    def take(self, rounds):
        return [self.round(each) for each in rounds]

    def round(self, round):
        self.speed *= math.exp(self.rng.gauss(0, self.world.wander))
        if self.world.node_spread:
            self.speed = 1 + self.world.node_spread * self.rng.randrange(2)
        dealt = {}

        def draw(case, metric):
            """From one recorded round, and no process twice while there are others."""
            if (case, metric) not in dealt:
                rounds = self.series[case].rounds
                purpose = round.purpose if round.alone else "time"
                recorded = rounds.get((purpose, metric)) or rounds["time", metric]
                dealt[case, metric] = self.rng.choice(recorded), []
            recorded, left = dealt[case, metric]
            left += [] if left else recorded
            return left.pop(int(self.rng.random() * len(left)))

        return [self.sample(cell, round, draw) for cell in round.cases]

    def servers_luck(self, cell, independent):
        """Forks of one server share its memory layout."""
        luck, forks = self.servers.get(cell, (1, MOST_FORKS))
        if self.world.layout and (independent or forks >= MOST_FORKS):
            luck, forks = math.exp(self.rng.gauss(0, self.world.layout)), 0
        self.servers[cell] = luck, forks + 1
        return luck

    def vet(self, fast, slow, case):
        pass

    def swaps(self, before, after):
        return self.world.moved

    def mismatch(self, reference, value):
        if len(set(reference)) == 1 and value not in reference:
            return CaseResult("wrong-result", detail="planted")
        return None

    def sample(self, cell, round, draw):
        world, cases, is_new = self.world, round.cases[cell], cell not in self.effects
        if is_new:
            self.effects[cell] = {case: world.effect(dict(cell), case) for case in self.series}
        effects = self.effects[cell]
        if effects[cases[0]] in VOID:
            return Sample(cell, effects[cases[0]], detail="planted")
        self.samples += 1
        slowdown = self.speed * self.servers_luck(cell, round.independent)
        slowdown *= math.exp(self.rng.gauss(0, world.scatter)) if world.scatter else 1
        if self.rng.random() < world.outliers:
            slowdown *= self.rng.uniform(*OUTLIER_FACTORS)
        results, primed = {}, self.primed[cell]
        for case in cases:
            metrics = self.metrics(round, is_new, case in primed)
            figures = {metric: draw(case, metric) * slowdown for metric in metrics}
            results[case] = result = self.result(case, effects[case], figures, round)
            if world.value and result.status == "ok":
                result.value = str(world.value(dict(cell), case, cases))
        primed.update(cases if is_new or not round.cold else ())
        used = [package for package, _ in cell if package not in world.unused]
        cost = {"seconds": 0.5 + 0.1 * len(cases), "build_seconds": world.build_seconds * is_new}
        return Sample(cell, "ok", results, used=used, fits=world.fits, **cost)

    def metrics(self, round, is_new, is_primed):
        if round.purpose in ("check", "memory"):
            return []
        if self.world.whole:  # it compiles nothing, so each run is warm and cold at once
            return ["steady"] * is_primed
        startup = ["cold"] if round.cold or is_new else ["first"] * is_primed
        return startup + ["steady"] * (round.purpose == "time")

    def result(self, case, effect, figures, round):
        if isinstance(effect, FailsAtTimes):
            effect = "crashed" if self.rng.random() < effect.share else 1
        if isinstance(effect, str):
            return CaseResult(effect, detail="planted")
        factors = effect if isinstance(effect, dict) else {"steady": effect}
        factor, steady = factors.get("steady", 1), self.series[case].steady
        for metric, figure in figures.items():
            # A first call holds one steady call.
            longer = (
                figure * factor
                if metric == "steady"
                else figure + min(steady, figure) * (factor - 1)
            )
            figures[metric] = longer * (factors.get(metric, 1) if metric != "steady" else 1)
        if "steady" in figures or round.purpose == "memory":
            figures["memory"] = MEMORY * factors.get("memory", 1)
        if "steady" in figures:
            figures |= {"cold": figures["steady"]} if self.world.whole else {}
        is_brief = round.purpose == "start"
        return CaseResult("ok", figures, calls=1 if is_brief else WATCHED_CALLS)


@dataclass(frozen=True)
class Outcome:
    result: object
    environments: int
    samples: int
    known: Assessment

    @property
    def findings(self):
        return self.result.findings

    @property
    def verdict(self):
        return self.result.verdict


def releases(count):
    return [f"1.{number}" for number in range(count)]


def position(version):
    return int(version.split(".")[1])


def pose(world, sampler, **options):
    commands = frozenset(sampler.series if world.whole else ())
    return Question(
        **{"axes": world.axes, "cases": list(sampler.series), "commands": commands} | options
    )


def analyse(world, outcome, states=None):
    """The result, as the tool would make it of an index that has just the world's releases."""
    question, published = outcome.evidence.question, world.axes | world.moved | world.published
    cells = [outcome.evidence.baseline, *reported_cells(outcome, states)]
    installed = defaultdict(dict, {cell: dict(cell) for cell in cells})
    inventory = Inventory(published, frozenset(), {}, installed, dict.fromkeys(cells, ""))
    axes = {name: list(versions) for name, versions in question.axes.items()}
    setup = Setup(1, "", [], axes, {}, "3.11", None, dict.fromkeys(question.cases, ""), [])
    return conclude(
        outcome, FollowUp(), inventory, Conditions(setup, Machine(None, None, "")), states
    )


def simulate(world, rng, bisect=True, policy=None, **options):
    sampler = ReplaySampler(world, rng)
    question = pose(world, sampler, bisect=bisect, **options)
    outcome = search_range(question, policy or Policy(), sampler, Silent())
    known = Assessment(outcome.evidence)
    return Outcome(analyse(world, outcome), len(sampler.effects), sampler.samples, known)


def simulate_states(world, rng, needs=None, **options):
    """The good state has the first release of each axis, and the bad one the last."""
    ends = {name: (versions[0], versions[-1]) for name, versions in world.axes.items()}
    changes, along, planted = Changes(ends, needs or {}), {}, world.effect
    good, environments = dict(changes.mix(())), set()

    def narrow(suspects):
        along.update(suspects)
        return {name: world.axes[name] for name in suspects}, sampler

    def effect(versions, case):
        moved = [name for name, version in versions.items() if version != good[name]]
        others = (n for name in moved for n in (*along.get(name, ()), *changes.needs.get(name, ())))
        installed = good | {name: ends[name][1] for name in others} | versions
        environments.add(tuple(installed.values()))
        return planted(installed, case)

    sampler = ReplaySampler(replace(world, effect=effect), rng)
    question = pose(world, sampler, axes=ends, baselines=good, bisect=True, **options)
    found = search_states(question, Policy(), changes, sampler, narrow, Silent())
    result = analyse(world, found.outcome, found)
    return Outcome(result, len(environments), sampler.samples, Assessment(found.outcome.evidence))
