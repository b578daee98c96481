"""The rules of the verdict and the pin, on random planted truths and replayed noise."""

import random
from itertools import product

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from benchmarks.simulation import World, simulate
from wheelbisect.policy import Policy

pytestmark = pytest.mark.slow

RELEASES = [
    "1.0",
    "1.1.dev1",
    "1.1.dev2",
    "1.1rc1",
    "1.1",
    "1.1.post1",
    "1.2",
    "1.10",
    "2.0a1",
    "2.0",
]
CHANGES = [3, 3, 0.2, 0.2, "crashed", "timeout", "uninstallable", "skipped"]
MOST_RELEASES = {1: 9, 2: 5, 3: 3, 4: 3}  # by the number of axes


class Truth:
    """Each change holds for a span of one axis, in one case, and perhaps only beside a partner."""

    def __init__(self, rng):
        names = "abcd"[: rng.choice([1, 1, 1, 2, 2, 3, 4])]
        self.axes, self.excluded, self.published = {}, {}, {}
        for name in names:
            count = rng.randint(2, MOST_RELEASES[len(names)])
            chosen = rng.sample(RELEASES, count + (extra := rng.randrange(2)))
            self.axes[name], self.excluded[name] = (
                sorted(chosen[extra:], key=Version),
                chosen[:extra],
            )
            self.published[name] = sorted(chosen, key=Version)
        self.changes = [self.draw_change(rng) for _ in range(rng.randrange(4))]
        self.bisect = rng.random() < 0.5
        installed = rng.sample(names, rng.random() < 0.3)
        self.baselines = {name: rng.choice(self.axes[name]) for name in installed}

    def draw_change(self, rng):
        name, *others = rng.sample(list(self.axes), len(self.axes))
        start = rng.randrange(len(self.axes[name]))
        spans = {name: self.axes[name][start : rng.choice([None, None, start + rng.randint(1, 3)])]}
        change = rng.choice(CHANGES)
        if others and change == 3 and rng.random() < 0.4:
            spans[others[0]] = self.axes[others[0]][rng.randrange(1, len(self.axes[others[0]])) :]
        return spans, rng.choice(["case0", "case1"]), change

    def effect(self, versions, case):
        factor = 1
        for spans, own, change in sorted(self.changes, key=lambda c: c[2] != "uninstallable"):
            holds = all(versions[name] in span for name, span in spans.items())
            if holds and (own == case or change == "uninstallable"):
                if isinstance(change, str):
                    return change
                factor *= change
        return factor

    def cells(self):
        return [dict(zip(self.axes, each, strict=True)) for each in product(*self.axes.values())]

    def harms(self):
        """The axes along which some release is worse than an older one."""
        found = set()
        for cell, name, case in product(self.cells(), self.axes, ["case0", "case1"]):
            older = self.axes[name][: self.axes[name].index(cell[name])]
            new, olds = (
                self.effect(cell, case),
                [self.effect(cell | {name: v}, case) for v in older],
            )
            found |= {name for old in olds if is_worse(new, old)}
        return found


def is_worse(new, old):
    if isinstance(old, str):
        return False
    return new in ("crashed", "timeout") if isinstance(new, str) else new > 1.01 * old


def run(truth, rng):
    world = World(truth.axes, truth.effect, "cpu", cases=2, published=truth.published)
    options = {"baselines": truth.baselines, "assumed": frozenset(truth.axes)}
    return simulate(world, rng, truth.bisect, Policy(threshold=0.2), **options).result


def check(truth, result):
    worse, harms = [f for f in result.findings if not f.is_gain], truth.harms()
    assert not (worse and result.verdict == "clean"), "a step for the worse is never clean"
    assert harms or result.verdict != "regression", "improvements alone are no regression"
    assert {finding.package for finding in worse} <= harms, "no false culprit"
    partners = {name for spans, *_ in truth.changes for name in spans}
    assert {name for f in result.findings for name in f.given} <= partners, "no idle partner"
    if len(truth.axes) == 1 and not truth.bisect:
        assert not (harms and result.verdict == "clean"), "no false clean"
    if result.verdict == "inconclusive":
        assert not result.pins
        return
    pins = {pin.name: pin.specifier for pin in map(Requirement, result.pins)}
    assert pins
    if result.verdict == "regression":
        culprits = {name for finding in worse for name in (finding.package, *finding.given)}
        assert pins.keys() <= culprits, "only culprits get a pin"
    ranges = pins | {each.name: each.specifier for each in map(Requirement, result.tested)}
    assert ranges.keys() == truth.axes.keys(), "the others' tested range is still reported"
    for name, specifier in ranges.items():
        assert not [*specifier.filter(truth.excluded[name], prereleases=True)], "none is excluded"
        ran = {cell.versions[name] for cell in result.cells if cell.status == "ok"}
        assert {*specifier.filter(truth.published[name], prereleases=True)} <= ran, "each has run"
    home = next(cell for cell in result.cells if cell.standing == "baseline")
    working = {case for case, report in home.cases.items() if report.status == "ok"}
    for cell in result.cells:
        is_newer = all(Version(v) >= Version(home.versions[n]) for n, v in cell.versions.items())
        if all(
            s.contains(cell.versions[n], True) for n, s in (pins if is_newer else ranges).items()
        ):
            assert cell.standing != "bad", "a pin admits nothing found bad"
        if all(specifier.contains(cell.versions[name], True) for name, specifier in ranges.items()):
            idle = {case for case, report in cell.cases.items() if report.status != "ok"}
            assert cell.status != "uninstallable", "what did no work supports no pin"
            assert not idle & working, "what did no work supports no pin"
            words = {f.judgement for each in cell.cases.values() for f in each.metrics.values()}
            assert not words & {"worse", "suspect"}, "a cell and its figures agree"
            for case, report in cell.cases.items():
                old, new = (truth.effect(each.versions, case) for each in (home, cell))
                assert not (report.metrics and is_worse(new, old)), "a pin admits nothing worse"


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_rules_hold_on_planted_truths(first):
    verdicts = []
    for seed in range(first, first + 100):
        truth = Truth(rng := random.Random(seed))
        result = run(truth, rng)
        try:
            check(truth, result)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {vars(truth)}") from error
        verdicts.append(result.verdict)
    assert min(verdicts.count("clean"), verdicts.count("regression")) >= 15  # no rule held idly
