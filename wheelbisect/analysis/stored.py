"""Reads a finding's two sides back out of a stored result."""

import math
from collections.abc import Mapping
from itertools import product

from wheelbisect import phrases
from wheelbisect.errors import BadInputError, suggest
from wheelbisect.explanation import Change
from wheelbisect.model import Metric
from wheelbisect.result import CellReport, Finding, Result


def choose_finding(result: Result, wanted: str | None) -> Finding:
    """`wanted` is `CASE[:METRIC][@RELEASE]`."""
    if not result.findings:
        raise BadInputError(
            f"the run is {result.verdict}, with no finding to explain",
            "Give a run that found a change. To see the runs: wheelbisect report --list",
        )
    if wanted is None:
        return phrases.largest(result.findings)
    names = []
    for finding in result.findings:
        for name in (finding.case, f"{finding.case}:{finding.metric}"):
            names += [(finding, name), (finding, f"{name}@{finding.after}")]
    spelled = "".join(wanted.lower().split())
    found = [finding for finding, name in names if "".join(name.lower().split()) == spelled]
    if found:
        return phrases.largest(found)
    known = dict.fromkeys(name for _, name in names if "@" not in name or "@" in wanted)
    raise BadInputError(f"the run has no finding for --case {wanted!r}", suggest(wanted, known))


def sides_of(result: Result, finding: Finding) -> tuple[CellReport, CellReport]:
    """Of the cells that lie on each side of it, the pair that is closest to the baseline."""

    def side(version: str) -> list[CellReport]:
        wanted = {**finding.given, finding.package: version}.items()
        return [c for c in result.cells if wanted <= c.versions.items() and finding.case in c.cases]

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
    figure = before.cases[finding.case].metrics.get(finding.metric)
    own_unit = finding.metric == "wall" and result.metric_pattern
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
