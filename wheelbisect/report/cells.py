"""From the evidence to each cell's status and figures."""

import math
from collections import Counter
from statistics import median

from wheelbisect.redact import anonymise
from wheelbisect.report.numbers import ratio_interval, rounded
from wheelbisect.report.result import Answer, CaseReport, Figure
from wheelbisect.search.columns import each
from wheelbisect.search.evidence import Record
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import IMPORT, METRICS, Cell, Metric, Status
from wheelbisect.search.stats import Mask


def cell_status(record: Record) -> tuple[Status, str]:
    """A cell is `ok` if any case ran. Otherwise it has its cases' most common problem."""
    if record.void:
        return record.void.status, anonymise(record.void.detail)
    if record.values or record.passed:  # a case that gave a wrong result has run
        return "ok", ""
    problems = list(record.problems.values())
    problems = [problem for problem in problems if problem.status != "skipped"] or problems
    (status, _), *_ = Counter(problem.status for problem in problems).most_common()
    detail = next(problem.detail for problem in problems if problem.status == status)
    assert status != "wrong-result"
    return "unsupported" if status == "skipped" else status, anonymise(detail)


def confirmed_columns(inquiry: Inquiry) -> Mask:
    """Where a difference may be called one: a step was confirmed, or one that it contains."""
    mask = inquiry.columns.none()
    for step in inquiry.steps:
        if step.metric:
            last = len(METRICS) if step.metric == "memory" else METRICS.index("memory")
            for metric in METRICS[METRICS.index(step.metric) : last]:
                mask[inquiry.columns.index[step.case, metric]] = True
    return mask


def case_reports(inquiry: Inquiry, cell: Cell, confirmed: Mask) -> dict[str, CaseReport]:
    record = inquiry.evidence[cell]
    if record.void:
        return {}
    reports = {}
    for case in inquiry.question.cases:
        problem = record.problems.get(case)
        detail = anonymise(problem.detail) if problem else ""
        last_lines = list(map(anonymise, problem.last_lines)) if problem else []
        if case in record.passed:
            reports[case] = CaseReport("ok", detail, record.failures[case] > 0, {}, last_lines)
        elif problem:
            reports[case] = CaseReport(problem.status, detail, False, {}, last_lines)
    comparison = inquiry.compare(inquiry.baseline, cell)
    for column in each(record.measured):
        case, metric = inquiry.columns.names[column]
        if case == IMPORT and not confirmed[column]:
            continue  # it is only screened, and is no case of the user's
        reports.setdefault(case, CaseReport("ok", "", flaky=False, metrics={}))
        mean, margin = float(comparison.mean[column]), float(comparison.margin[column])
        compared = cell != inquiry.baseline and comparison.count[column] > 0
        answer: Answer = "baseline" if cell == inquiry.baseline else "unresolved"
        if compared and comparison.same[column]:
            answer = "same"
        elif compared and comparison.different[column] and confirmed[column]:
            answer = "different"
        logs = _like_for_like(record, column, metric)
        reports[case].metrics[metric] = Figure(
            median=rounded(math.exp(median(logs))),
            samples=len(logs),
            answer=answer,
            ratio=rounded(math.exp(mean)) if compared else None,
            interval=ratio_interval(mean - margin, mean + margin) if compared else None,
        )
    return reports


def _like_for_like(record: Record, column: int, metric: Metric) -> list[float]:
    """As cases drop out, the rest inherit their start-up costs: show the fullest samples."""
    logs = {b: row[column] for b, row in record.rows.items() if not math.isnan(row[column])}
    most = 0 if metric == "steady" else max(record.case_counts[block] for block in logs)
    return [log for block, log in logs.items() if record.case_counts[block] >= most]
