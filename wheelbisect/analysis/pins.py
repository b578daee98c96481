"""Requirements that admit only releases which ran and passed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelbisect.model import Cell, Inventory, Judgement, has_releases, order
from wheelbisect.policy import Policy
from wheelbisect.result import Bounds, CellReport, Edge, Result, losses
from wheelbisect.search.judge import Assessment


def choose_pins(known: Assessment, inventory: Inventory) -> tuple[dict[str, str], dict[str, str]]:
    """The pins; and, where only some axes are at fault, the good ranges of the others."""
    axes = known.question.axes
    judged = dict.fromkeys(known.shut_out, Judgement.SUSPECT) | known.cells
    steps, calls = known.regressions, known.calls.regressions
    if known.question.find == "fix":
        steps, calls = known.fixes, known.calls.fixes
        for cell in judged:
            lacks_a_fix = bool(calls) and cell not in known.calls.fixed_cells
            if lacks_a_fix or not all(known.is_better(cell, fix) for fix in steps):
                judged[cell] = Judgement.SUSPECT
    grid = Grid(axes, known.baseline, judged, inventory.published, inventory.copies, known.policy)
    grid.keeps_oldest = known.question.find == "fix"
    blames = known.attribution.blames
    named = {step.line.package for step in steps} | {each.line.package for each in calls}
    named |= {package for step in steps if step in blames for package in blames[step].given}
    if not (named or known.question.lines):
        return grid.pins(), {}
    found = grid.pins(innocent=axes.keys() - named)
    pins = {package: pin for package, pin in found.items() if package in named}
    if known.question.lines:  # a state has every version already, but for the culprits'
        return pins, {}
    if grid.admits_worse(pins, named):
        return grid.pins(), {}
    return pins, {package: pin for package, pin in found.items() if package not in pins}


@dataclass
class Grid:
    """The cells that were judged, from which pins are made."""

    axes: Mapping[str, Sequence[str]]
    baseline: Cell
    judged: Mapping[Cell, Judgement]
    published: Mapping[str, Sequence[str]]
    copies: Mapping[str, Collection[str]] = field(default_factory=dict)  # which are never pinned
    policy: Policy = field(default_factory=Policy)
    keeps_oldest: bool = False  # where a pin is narrowed. An installer takes the newest

    def __post_init__(self) -> None:
        self._home = dict(self.baseline)
        self._cells = [(dict(c), j) for c, j in self.judged.items() if len(c) == len(self.axes)]

    def pins(self, innocent: Collection[str] = ()) -> dict[str, str]:
        """Grows a box of versions from the baseline, one axis at a time.

        The `innocent` axes will have no pin, so the others' must hold beside their newer releases.
        """
        box, pins = {package: {version} for package, version in self.baseline}, {}
        # Where it takes a pair, the later axis is the one held back: rather a library than torch.
        for package in sorted(self.axes, key=lambda name: (name in innocent, name != "torch")):
            if not has_releases(self.axes, package):
                continue
            good, refused = self._sort_releases(package, box, innocent)
            releases = {*self.axes[package], *self.published[package]}
            wheels = sorted(releases - set(self.copies.get(package, ())), key=Version)
            admitted = self._without_many_gaps(wheels, good, refused)
            if admitted:
                box[package] = set(admitted)
                pins[package] = package + _specifier(wheels, admitted, refused)
        return {package: pins[package] for package in self.axes if package in pins}

    def admits_worse(self, pins: Mapping[str, str], culprits: Collection[str]) -> bool:
        """Whether these pins alone would let in a cell that is confirmed worse."""
        specifiers = {package: Requirement(pin).specifier for package, pin in pins.items()}
        for versions, judgement in self._cells:
            # Another axis may have older releases that are worse. Those are no reason for a pin.
            rest = self.axes.keys() - pins.keys()
            if judgement != Judgement.WORSE or not all(
                self._is_no_older(versions, p) for p in rest
            ):
                continue
            # Advice, and no pin, keeps a variable at the baseline's value.
            if any(versions[package] != self._home[package] for package in rest & set(culprits)):
                continue
            if all(each.contains(versions[p], prereleases=True) for p, each in specifiers.items()):
                return True
        return False

    def _sort_releases(
        self, package: str, box: Mapping[str, set[str]], innocent: Collection[str]
    ) -> tuple[set[str], set[str]]:
        """Those that passed inside the box, and those that did not."""
        others = [name for name in self.axes if name != package]
        good: set[str] = set()
        refused: set[str] = set()
        for versions, judgement in self._cells:
            outside = [name for name in others if versions[name] not in box[name]]
            if not outside:
                (good if judgement.is_good else refused).add(versions[package])
            elif judgement == Judgement.WORSE and package not in innocent:
                is_unpinned = all(n in innocent and self._is_no_older(versions, n) for n in outside)
                if is_unpinned and versions[package] != self._home[package]:
                    refused.add(versions[package])
        return good - refused, refused

    def _without_many_gaps(
        self, releases: Sequence[str], good: set[str], refused: set[str]
    ) -> list[str]:
        """The good ones, as far as a few `!=` keep out those between them that did not run."""
        admitted: list[str] = []
        gaps = 0
        for release in releases if self.keeps_oldest else reversed(releases):
            if release in good and gaps <= self.policy.most_gaps:
                admitted.append(release)
            elif admitted and release not in refused:
                gaps += 1
        return sorted(admitted, key=Version)

    def _is_no_older(self, versions: Mapping[str, str], axis: str) -> bool:
        return order(self.axes, axis, versions[axis]) >= order(self.axes, axis, self._home[axis])


def _specifier(releases: Sequence[str], admitted: Sequence[str], refused: set[str]) -> str:
    low, high = Version(admitted[0]).public, Version(admitted[-1]).public
    outside = [release for release in releases if release not in admitted]
    later = [Version(r).public for r in outside if Version(Version(r).public) > Version(high)]
    upper = f"<={high}"
    is_refused_later = any(Version(release) > Version(high) for release in refused)
    # `<2.0` would shut out a good 2.0rc1.
    if is_refused_later and later and SpecifierSet(f"<{later[0]}").contains(high, prereleases=True):
        upper = f"<{later[0]}"
    bounds = f">={low},{upper}"
    holes = [f"!={release}" for release in SpecifierSet(bounds).filter(outside, prereleases=True)]
    text = ",".join([bounds, *holes])
    if text == f">={high},<={high}":
        text = f"=={admitted[0]}"
    # Local builds of one release cannot always be told apart by ranges.
    if list(SpecifierSet(text).filter(releases, prereleases=True)) != list(admitted):
        return f"==={admitted[-1]}"
    return text


def make_bounds(result: Result) -> dict[str, Bounds]:
    specifiers = {pin.name: pin.specifier for pin in map(Requirement, result.pins)}

    def admits(package: str, version: str) -> bool:
        is_copy = version in result.copies.get(package, ())
        return not is_copy and specifiers[package].contains(version, prereleases=True)

    bounds = {}
    for package in specifiers:
        cells = []
        for cell in result.cells:
            is_on_the_axes = cell.versions.keys() == result.axes.keys()
            if is_on_the_axes and all(
                admits(p, cell.versions[p]) for p in specifiers if p != package
            ):
                cells.append(cell)
        admitted = [release for release in _releases(result, package) if admits(package, release)]
        bounds[package] = _bounds(result, package, admitted, cells)
    return bounds


def _releases(result: Result, package: str) -> list[str]:
    """A build on the axis, such as 2.6.0+cpu, stands for its release."""
    wheels = [v for v in result.axes[package] if v not in result.copies.get(package, ())]
    listed = {*result.published.get(package, ())} - {Version(v).public for v in wheels}
    return sorted({*wheels, *listed}, key=Version)


def _bounds(
    result: Result, package: str, admitted: list[str], cells: Sequence[CellReport]
) -> Bounds:
    ran = {cell.versions[package] for cell in cells}
    worse = {cell.versions[package] for cell in cells if cell.judgement in ("worse", "suspect")}
    if result.verdict == "fixed":
        worse = ran - set(admitted)

    def edge(beyond: set[str]) -> Edge:
        if beyond & worse:
            return "worse"
        return "unmeasured" if beyond else "range"

    axis = result.axes[package]
    first, last = Version(axis[0]), Version(axis[-1])
    in_range = {each for each in _releases(result, package) if first <= Version(each) <= last}
    return Bounds(
        measured=admitted,
        partly_measured=[],
        inferred=[],
        shut_out=sorted((worse | in_range) - set(admitted), key=Version),
        lower=edge({version for version in axis if Version(version) < Version(admitted[0])}),
        upper=edge({version for version in axis if Version(version) > Version(admitted[-1])}),
        every_release_loses=all(any(losses(result, package, version)) for version in ran),
        not_run=sorted(in_range - ran, key=Version),
    )
