"""Requirements that admit the baseline, and no combination that was found bad."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelbisect.analysis.verdict import CellVerdict, idle_cases
from wheelbisect.model import Cell, Inventory, has_releases, order
from wheelbisect.result import Bounds, CellReport, Edge, Result, losses
from wheelbisect.search.state import SearchState

_UNFIT = CellVerdict.DOUBTFUL  # is a cell that did not do all of the job's work


def choose_pins(
    state: SearchState, verdicts: Mapping[Cell, CellVerdict], inventory: Inventory
) -> tuple[dict[str, str], dict[str, str]]:
    """The pins; and, where only some axes are at fault, the good ranges of the others."""
    axes, records = state.question.axes, state.evidence.records
    ran = {cell for cell, record in records.items() if record.passed}
    unfit = (cell for cell, record in records.items() if record.void or idle_cases(state, cell))
    verdicts = {**verdicts, **{c: max(verdicts.get(c, _UNFIT), _UNFIT) for c in unfit}}
    grow = partial(
        make_pins, axes, state.baseline, verdicts, ran, inventory.published, inventory.copies
    )
    culprits = {p for step in state.regressions() for p in (step.line.package, *step.given)}
    bad = [dict(c) for c, verdict in verdicts.items() if verdict == CellVerdict.BAD]
    if culprits or state.question.lines:
        found = grow(inventory.excluded, innocent=axes.keys() - culprits)
        if state.question.lines:  # a state has every version already, but for the culprits'
            return {p: pin for p, pin in found.items() if p in culprits}, {}
        pins = {p: SpecifierSet(found[p].removeprefix(p)) for p in found if p in culprits}
        # Another axis may have older releases that are worse. Those are no reason for a pin.
        home = dict(state.baseline)
        rest = axes.keys() - pins
        bad = [c for c in bad if all(_is_no_older(axes, p, c, home) for p in rest)]
        # Advice, and no pin, keeps these at the baseline's value.
        bad = [c for c in bad if all(c[p] == home[p] for p in rest & culprits)]
        if not any(all(pin.contains(cell[p], True) for p, pin in pins.items()) for cell in bad):
            return {p: found[p] for p in pins}, {p: found[p] for p in found if p not in pins}
    return grow(inventory.excluded), {}


def make_pins(
    axes: Mapping[str, Sequence[str]],
    baseline: Cell,
    cell_verdicts: Mapping[Cell, CellVerdict],
    measured: Collection[Cell],
    published: Mapping[str, Sequence[str]],
    copies: Mapping[str, Collection[str]],
    excluded: Mapping[str, Collection[str]],
    innocent: Collection[str] = (),
) -> dict[str, str]:
    """Grows a box of versions from the baseline, one axis at a time. Copies are never pinned.

    The `innocent` axes will have no pin, so the others' must hold beside their newer releases too.
    """
    box, start = {package: {version} for package, version in baseline}, dict(baseline)
    cells = {cell: dict(cell) for cell in cell_verdicts if len(cell) == len(axes)}
    pins = {}
    # Where it takes a pair, the later axis is the one held back: rather a library than torch.
    for package in sorted(axes, key=lambda name: (name in innocent, name != "torch")):
        if not has_releases(axes, package):
            continue
        others = [name for name in axes if name != package]
        inside = [c for c, v in cells.items() if all(v[name] in box[name] for name in others)]
        refused = {cells[c][package] for c in inside if cell_verdicts[c] != CellVerdict.GOOD}
        refused |= {
            v[package]
            for c, v in cells.items()
            if cell_verdicts[c] == CellVerdict.BAD
            and package not in innocent
            and v[package] != start[package]
            and all(
                _is_no_older(axes, n, v, start) if n in innocent else v[n] in box[n] for n in others
            )
        }
        good = {cells[c][package] for c in inside if c in measured} - refused
        releases = sorted({*axes[package], *published[package]}, key=Version)
        unpinned = copies.get(package, ())
        admitted = _admitted(releases, good - {*unpinned}, refused)
        admitted = [r for r in admitted if r not in (*unpinned, *excluded.get(package, ()))]
        if admitted:
            home = start[package] if start[package] in admitted else admitted[0]
            wheels = [release for release in releases if release not in unpinned]
            box[package] = set(admitted)
            pins[package] = package + _specifier(wheels, admitted, refused, home)
    return {package: pins[package] for package in axes if package in pins}


def _is_no_older(
    axes: Mapping[str, Sequence[str]], axis: str, cell: Mapping[str, str], other: Mapping[str, str]
) -> bool:
    return order(axes, axis, cell[axis]) >= order(axes, axis, other[axis])


def _admitted(releases: Sequence[str], good: set[str], refused: set[str]) -> list[str]:
    """The good releases, and those between two good ones with nothing refused between."""
    admitted: list[str] = []
    waiting: list[str] | None = None
    for release in releases:
        if release in good:
            admitted += [*(waiting or []), release]
            waiting = []
        elif release in refused:
            waiting = None
        elif waiting is not None:
            waiting.append(release)
    return admitted


def _specifier(
    releases: Sequence[str], admitted: Sequence[str], refused: set[str], baseline: str
) -> str:
    low, high = Version(admitted[0]).public, Version(admitted[-1]).public
    inside = set(admitted)
    outside = [release for release in releases if release not in inside]
    later = [Version(r).public for r in outside if Version(Version(r).public) > Version(high)]
    upper = f"<={high}"
    if any(Version(release) > Version(high) for release in refused) and later:
        # `<2.0` would shut out a good 2.0rc1.
        upper = f"<{later[0]}" if SpecifierSet(f"<{later[0]}").contains(high, True) else upper
    bounds = f">={low},{upper}"
    holes = [f"!={release}" for release in outside if SpecifierSet(bounds).contains(release, True)]
    text = (
        f"=={admitted[0]}"
        if (low, upper) == (high, f"<={high}") and not holes
        else ",".join([bounds, *holes])
    )
    # Local builds of one release cannot always be told apart by ranges.
    return text if SpecifierSet(text).contains(baseline, True) else f"==={baseline}"


def make_bounds(result: Result) -> dict[str, Bounds]:
    specifiers = {pin.name: pin.specifier for pin in map(Requirement, result.pins)}

    def admits(package: str, version: str) -> bool:
        is_copy = version in result.copies.get(package, ())
        return not is_copy and specifiers[package].contains(version, prereleases=True)

    bounds = {}
    for package in specifiers:
        releases = _releases(result, package)
        cells = [
            cell
            for cell in result.cells
            if cell.versions.keys() == result.axes.keys()
            and all(admits(p, cell.versions[p]) for p in specifiers if p != package)
        ]
        admitted = [release for release in releases if admits(package, release)]
        bounds[package] = _bounds(result, package, admitted, cells)
    return bounds


def _releases(result: Result, package: str) -> list[str]:
    """A build on the axis, such as 2.6.0+cpu, stands for its release."""
    wheels = [v for v in result.axes[package] if v not in result.copies.get(package, ())]
    listed = {*result.published.get(package, ())} - {Version(v).public for v in wheels}
    return sorted({*wheels, *listed}, key=Version)


def _bounds(
    result: Result, package: str, admitted: Sequence[str], cells: Sequence[CellReport]
) -> Bounds:
    cases = partial(_measured_cases, result)
    needed = next((cases(c) for c in result.cells if c.standing == "baseline"), set())
    partly = {cell.versions[package] for cell in cells if cases(cell)}
    wholly = {cell.versions[package] for cell in cells if cases(cell) >= needed}
    worse = {cell.versions[package] for cell in cells if cell.standing in ("bad", "doubtful")}
    low, high = Version(admitted[0]), Version(admitted[-1])

    def edge(beyond: Sequence[str]) -> Edge:
        return "worse" if worse & {*beyond} else "unmeasured" if beyond else "range"

    axis = result.axes[package]
    inside = (
        r for r in _releases(result, package) if Version(axis[0]) <= Version(r) <= Version(axis[-1])
    )
    return Bounds(
        measured=[release for release in admitted if release in wholly],
        partly_measured=[release for release in admitted if release in partly - wholly],
        inferred=[release for release in admitted if release not in partly],
        shut_out=sorted({*worse, *inside} - {*admitted}, key=Version),
        lower=edge([version for version in axis if Version(version) < low]),
        upper=edge([version for version in axis if Version(version) > high]),
        every_release_loses=all(any(losses(result, package, v)) for v in partly),
    )


def _measured_cases(result: Result, cell: CellReport) -> set[str]:
    return {
        case
        for case, report in cell.cases.items()
        if report.metrics or (report.status == "ok" and case in result.untimed)
    }
