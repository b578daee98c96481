"""From the evidence to each cell's status and figures."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from wheelbisect import phrases
from wheelbisect.model import (
    IMPORT,
    METRICS,
    OTHER_THRESHOLD,
    SMALLEST_CHANGE,
    CaseResult,
    Cell,
    Metric,
    Status,
)
from wheelbisect.redact import anonymise
from wheelbisect.result import (
    Answer,
    CaseReport,
    CellReport,
    CpuFigure,
    CpuReference,
    Figure,
    Result,
    ratio_interval,
    rounded,
)
from wheelbisect.search.evidence import Record, each
from wheelbisect.search.state import SearchState
from wheelbisect.search.stats import Mask

_FEWEST_SAMPLES = 3


def cell_status(record: Record) -> tuple[Status, str]:
    """A cell is `ok` if any case ran. Otherwise it has its cases' most common problem."""
    if record.void:
        return record.void.status, anonymise(record.void.detail)
    # A case that gave a wrong result has run, and a cell may have been asked only for its imports.
    if record.values or not record.problems or any(map(record.works, record.passed)):
        return "ok", ""
    problems = list(record.problems.values())
    problems = [problem for problem in problems if problem.status != "skipped"] or problems
    (status, _), *_ = Counter(problem.status for problem in problems).most_common()
    detail = next(problem.detail for problem in problems if problem.status == status)
    assert status != "wrong-result"
    return "unsupported" if status == "skipped" else status, anonymise(detail)


def confirmed_columns(state: SearchState) -> Mask:
    """Where a difference may be called one: a step was confirmed, or one that it contains."""
    mask = state.columns.none()
    for step in state.steps:
        if step.metric:
            last = len(METRICS) if step.metric == "memory" else METRICS.index("memory")
            for metric in METRICS[METRICS.index(step.metric) : last]:
                mask[state.columns.index[step.case, metric]] = True
    return mask


def case_reports(state: SearchState, cell: Cell, confirmed: Mask) -> dict[str, CaseReport]:
    record = state.evidence[cell]
    if record.void:
        return {}
    reports, flaky = {}, {case: result for at, case, result in state.flaky() if at == cell}
    for case in state.question.cases:
        problem = record.problems.get(case) or flaky.get(case)
        detail = anonymise(problem.detail) if problem else ""
        last_lines = anonymise("\n".join(problem.last_lines)).splitlines() if problem else []
        if record.works(case):
            is_flaky = record.failures[case] > 0 or case in flaky
            reports[case] = CaseReport("ok", detail, is_flaky, {}, last_lines, record.calls[case])
            if matched := record.matched.get(case):
                reports[case].matched = anonymise(matched)
        elif problem:
            reports[case] = CaseReport(problem.status, detail, False, {}, last_lines)
    comparison = state.evidence.against_reference(cell)
    for column in each(record.measured & record.may_run):
        case, metric = state.columns.names[column]
        if case == IMPORT and not confirmed[column]:
            continue  # it is only screened, and is no case of the user's
        reports.setdefault(case, CaseReport("ok", "", flaky=False, metrics={}))
        mean, margin = float(comparison.mean[column]), float(comparison.margin[column])
        is_home = state.evidence.references.get(case) == state.baseline
        compared = is_home and comparison.count[column] > 0
        answer: Answer = "baseline" if cell == state.baseline else "unresolved"
        if compared and comparison.same[column]:
            answer = "same"
        elif compared and comparison.different[column] and confirmed[column]:
            answer = "different"
        logs = _like_for_like(state, record, column)
        reports[case].metrics[metric] = Figure(
            median=rounded(math.exp(median(logs))),
            samples=len(logs),
            answer=answer,
            ratio=rounded(math.exp(mean)) if compared else None,
            interval=ratio_interval(mean - margin, mean + margin) if compared else None,
            at_least=bool(record.cut_off[column]) and metric != "memory",
        )
    return reports


def _like_for_like(state: SearchState, record: Record, column: int) -> list[float]:
    """As cases drop out, the rest inherit their start-up costs: show the fullest samples.

    But a step in start-up is confirmed with its case alone, and its ratio holds only for that.
    """
    logs = {b: row[column] for b, row in record.rows.items() if not math.isnan(row[column])}
    if state.columns.steady[column]:
        return list(logs.values())
    is_confirmed = state.columns.startup[column] and state.steps_of(*state.columns.names[column])
    count = (min if is_confirmed else max)(record.case_counts[number] for number in logs)
    return [log for number, log in logs.items() if record.case_counts[number] == count]


def cpu_references(
    result: Result, on_cpu: Mapping[str, Sequence[CaseResult]]
) -> dict[str, CpuReference]:
    references = {}
    thresholds: dict[Metric, float] = {"steady": result.threshold, "first": OTHER_THRESHOLD}
    for case, samples in on_cpu.items():
        references[case] = CpuReference(samples[-1].status, anonymise(samples[-1].detail), {})
        for metric, threshold in thresholds.items():
            if figures := [each.figures[metric] for each in samples if metric in each.figures]:
                # Past the slowest CPU sample, since the two were not timed in the same rounds.
                limit = max(max(figures) * (1 + threshold), max(figures) + SMALLEST_CHANGE[metric])
                slower = [c.versions for c in result.cells if _median(c, case, metric) > limit]
                references[case].metrics[metric] = CpuFigure(
                    rounded(median(figures)),
                    len(figures),
                    slower if len(figures) >= _FEWEST_SAMPLES else [],
                )
    return references


def reference_notes(result: Result) -> Iterator[str]:
    faster = []
    for case, reference in result.cpu_reference.items():
        if reference.status == "timeout":
            yield f"On the CPU, {case} was {reference.detail}."
        elif reference.status != "ok":
            yield f"{case} could not be timed on the CPU: {reference.detail}"
        elif not any(figure.gpu_slower for figure in reference.metrics.values()):
            faster.append(case)
        for metric, figure in reference.metrics.items():
            if cells := [cell for cell in result.cells if cell.versions in figure.gpu_slower]:
                names = phrases.listing(phrases.cell_name(result, cell.versions) for cell in cells)
                ends = [_median(cell, case, metric) for cell in cells]
                amounts = (phrases.amount(result, end, metric) for end in (min(ends), max(ends)))
                yield (
                    f"The GPU is slower than the CPU at {case} {phrases.metric(result, metric)}:"
                    f" {' to '.join(dict.fromkeys(amounts))} on {names}, against"
                    f" {phrases.amount(result, figure.median, metric)} on the CPU."
                )
    if faster:
        yield f"The GPU was not found slower than the CPU at {phrases.listing(faster)}."


def _median(cell: CellReport, case: str, metric: Metric) -> float:
    figure = cell.cases[case].metrics.get(metric) if case in cell.cases else None
    return figure.median if figure else 0
