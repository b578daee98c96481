"""Reads a finding's two sides back out of a stored result."""

import math
from collections.abc import Mapping
from itertools import product

from msgspec.structs import replace

from wheelbisect import phrases
from wheelbisect.errors import BadInputError, suggest
from wheelbisect.explanation import Change
from wheelbisect.model import Metric
from wheelbisect.result import CellReport, ChangedCall, Finding, Result


def choose_finding(result: Result, wanted: str | None) -> Finding:
    """`wanted` is `CASE[:METRIC][@RELEASE]`."""
    named = _named_call(result, wanted) if wanted else None
    if named:
        return named
    findings = result.findings or [each for each in result.call_groups if not each.is_gain]
    if not findings:
        raise BadInputError(
            f"the run is {result.verdict}, with no finding to explain",
            "Give a run that found a change. To see the runs: wheelbisect report --list",
        )
    if wanted is None:
        return _of_one_call(result, phrases.largest(findings))
    names = []
    for finding in (*result.findings, *result.call_groups):
        for name in (finding.case, f"{finding.case}:{finding.metric}"):
            names += [(finding, name), (finding, f"{name}@{finding.after}")]
    spelled = "".join(wanted.lower().split())
    found = [finding for finding, name in names if "".join(name.lower().split()) == spelled]
    if found:
        return _of_one_call(result, phrases.largest(found))
    known = dict.fromkeys(name for _, name in names if "@" not in name or "@" in wanted)
    raise BadInputError(f"the run has no finding for --case {wanted!r}", suggest(wanted, known))


def _named_call(result: Result, wanted: str) -> Finding | None:
    """Any call that changed may be asked for, at its largest loss unless a release is given."""
    spelled = "".join(wanted.lower().split())
    changes = [
        each
        for each in result.changed_calls
        if spelled in (each.name.lower(), f"{each.name}@{each.after}".lower())
    ]
    return phrases.largest([_finding_of(result, each) for each in changes]) if changes else None


def _of_one_call(result: Result, finding: Finding) -> Finding:
    """A change in a calls file's total is explained by the call that adds the most to it."""
    if finding.case not in result.sweeps:
        return finding
    added = {}
    for at, each in enumerate(result.changed_calls):
        is_alike = (each.after, each.kind) == (finding.after, finding.kind)
        is_alike = is_alike and each.metric == finding.metric
        if is_alike and each.seconds and each.name.startswith(f"{finding.case}:"):
            added[at] = abs(each.seconds[1] - each.seconds[0]) * each.times_paid
    if not added:
        raise BadInputError(
            f"no single call of {finding.case} was confirmed to change",
            "Run it again with a lower --threshold.",
        )
    return _finding_of(result, result.changed_calls[max(added, key=added.__getitem__)])


def _finding_of(result: Result, change: ChangedCall) -> Finding:
    """Its group, if it leads that. Otherwise the result gains a group of this call alone."""
    place = change.package, change.after, change.metric, bool(change.ratio)
    groups = [
        each
        for each in (*result.findings, *result.call_groups)
        if change.name in each.calls
        and (each.package, each.after, each.metric, bool(each.ratio)) == place
    ]
    own = next((each for each in groups if each.case == change.name), None)
    if not own:
        own = replace(groups[0], case=change.name, calls=[change.name], common="", reproducer=None)
        own.ratio, own.interval = change.ratio, change.interval
        result.call_groups.append(own)
    return own


def sides_of(result: Result, finding: Finding) -> tuple[CellReport, CellReport]:
    """Of the cells that lie on each side of it, the pair that is closest to the baseline."""

    def side(version: str) -> list[CellReport]:
        wanted = {**finding.given, finding.package: version}.items()
        cells = [cell for cell in result.cells if wanted <= cell.versions.items()]
        return [cell for cell in cells if finding.calls or finding.case in cell.cases]

    def distance(pair: tuple[CellReport, CellReport]) -> tuple[int, int]:
        old, new = (cell.versions.items() for cell in pair)
        return len(old ^ new), len(old ^ result.baseline.items())

    pairs = list(product(side(finding.before), side(finding.after)))
    if not pairs:
        raise BadInputError("the result lacks the cells of its own finding", "Run it again.")
    return min(pairs, key=distance)


def installed_in(result: Result, cell: CellReport) -> Mapping[str, str]:
    at_home = {name: old for each in result.cells for name, (old, _) in each.moved.items()}
    versions = {**result.fixed, **at_home, **{name: new for name, (_, new) in cell.moved.items()}}
    return {
        name: version for name, version in versions.items() if version and name not in cell.versions
    }


def change_of(result: Result, finding: Finding, before: CellReport, after: CellReport) -> Change:
    metric: Metric = "steady" if finding.metric == "wall" else finding.metric
    if finding.calls:
        sides = tuple(before.versions.items()), tuple(after.versions.items())
        timed = metric if finding.ratio else None
        return Change(
            *sides, finding.case, timed, not finding.is_gain, finding.kind == "wrong-result"
        )
    figure = before.cases[finding.case].metrics.get(finding.metric)
    own_unit = finding.metric == "wall" and finding.case in result.figures
    failed = (before if finding.is_gain else after).cases[finding.case]
    return Change(
        before=tuple(before.versions.items()),
        after=tuple(after.versions.items()),
        case=finding.case,
        metric=metric if finding.ratio else None,
        is_worse=not finding.is_gain,
        is_wrong=not finding.ratio and failed.status == "wrong-result",
        size=math.log(finding.ratio or 1),
        level=figure.median if figure and finding.ratio and not own_unit else None,
        at_least=finding.at_least,
    )
