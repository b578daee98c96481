"""The verdict of a run."""

from collections.abc import Mapping

from wheelbisect.report.cells import confirmed_columns
from wheelbisect.report.result import Verdict
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import Cell
from wheelbisect.search.standing import Standing


def unused_axes(inquiry: Inquiry) -> list[str]:
    cells = inquiry.evidence.records
    return [package for package in inquiry.question.axes if not inquiry.is_used(package, cells)]


def unproven_cases(inquiry: Inquiry) -> list[str]:
    return sorted(
        {case for record in inquiry.evidence.records.values() for case in record.unproven}
    )


def judge(inquiry: Inquiry, standings: Mapping[Cell, Standing]) -> tuple[Verdict, str]:
    """The verdict, and for `inconclusive` the reason."""
    if not inquiry.evidence[inquiry.baseline].passed:
        return "inconclusive", "the baseline could not be measured"
    if Standing.BAD in standings.values():
        return "regression", ""
    evidence, baseline = inquiry.evidence, inquiry.baseline
    steady = inquiry.columns.steady & evidence[baseline].measured
    compared = [
        c for c in evidence.records if c != baseline and (evidence[c].measured & steady).any()
    ]
    newest = tuple((package, versions[-1]) for package, versions in inquiry.question.axes.items())
    if not compared:
        return "inconclusive", "fewer than two cells could be compared"
    if unused := unused_axes(inquiry):
        return "inconclusive", f"no case used {' or '.join(unused)}"
    if unproven := unproven_cases(inquiry):
        return "inconclusive", f"nothing shows that {' or '.join(unproven)} ran the cells' releases"
    if newest not in (baseline, *compared):
        return "inconclusive", "the newest cell could not be measured"
    if Standing.DOUBTFUL in standings.values():
        return "inconclusive", "a cell looks worse than the baseline, but that is not confirmed"
    confirmed, unresolved = confirmed_columns(inquiry), 0
    for cell in compared:
        comparison = inquiry.compare(baseline, cell)
        settled = comparison.same | (comparison.different & confirmed)
        unresolved += int((steady & evidence[cell].measured & ~settled).sum())
    if unresolved:
        return "inconclusive", f"comparisons still unresolved: {unresolved}"
    if inquiry.stopped == "interrupted":
        return "inconclusive", "the run was interrupted"
    return "clean", ""
