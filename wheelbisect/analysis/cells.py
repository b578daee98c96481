"""From the evidence to each cell's status and figures."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median

from wheelbisect.analysis.findings import metric_name, ratio_of
from wheelbisect.model import IMPORT, Cell, Inventory, Judgement, Status, moved, order
from wheelbisect.redact import anonymise
from wheelbisect.result import (
    ANSWERS,
    STANDINGS,
    WORDS,
    CaseReport,
    CellReport,
    Figure,
    Word,
    ratio_interval,
    rounded,
)
from wheelbisect.search.columns import indices
from wheelbisect.search.judge import Assessment
from wheelbisect.search.records import Record
from wheelbisect.search.steps import Step


def cell_reports(
    known: Assessment, cells: Sequence[Cell], inventory: Inventory, rates: Collection[str]
) -> list[CellReport]:
    """`rates` are the cases whose figure the search has kept as its inverse."""
    axes, reports = known.question.axes, []
    for cell in sorted(cells, key=lambda cell: [order(axes, *pair) for pair in cell]):
        record = known.evidence[cell]
        status, detail = cell_status(record)
        word = WORDS[known.cell(cell)]
        if cell == known.baseline and not (record.is_dead and known.compares_figures):
            word = "baseline"
        report = CellReport(
            versions=dict(cell),
            status=status,
            samples=0 if record.void else record.samples,
            standing=None if record.void or status == "unsupported" else STANDINGS[word],
            detail=detail,
            caveat=inventory.caveats[cell],
            moved=moved(inventory.installed, known.baseline, cell),
            loaded=record.loaded,
            cases={} if record.void else case_reports(known, cell, rates),
            judgement=word,
        )
        reports.append(report)
    return reports


def cell_status(record: Record) -> tuple[Status, str]:
    """A cell is `ok` if any case ran. Otherwise it has its cases' most common problem."""
    if record.void:
        return record.void.status, anonymise(record.void.detail)
    # A case that gave a wrong result has run, and a cell may have been asked only for its imports.
    is_wrong = any(problem.status == "wrong-result" for problem in record.problems.values())
    if is_wrong or not record.problems or any(map(record.works, record.passed)):
        return "ok", ""
    problems = list(record.problems.values())
    problems = [problem for problem in problems if problem.status != "skipped"] or problems
    (status, _), *_ = Counter(problem.status for problem in problems).most_common()
    detail = next(problem.detail for problem in problems if problem.status == status)
    assert status != "wrong-result"
    return "unsupported" if status == "skipped" else status, anonymise(detail)


def case_reports(
    known: Assessment, cell: Cell, rates: Collection[str] = ()
) -> dict[str, CaseReport]:
    evidence, record = known.evidence, known.evidence[cell]
    seen = (*evidence.unrepeated_crashes, *evidence.held)
    unrepeated = {e.case: e.result for e in seen if e.cell == cell and e.result.status != "ok"}
    reports = {}
    for case in known.question.cases:
        problem = record.problems.get(case) or unrepeated.get(case)
        if problem and problem.status == "skipped" and case in known.question.reported_by:
            problem = None  # its command has the failure
        detail = anonymise(problem.detail) if problem else ""
        last_lines = anonymise("\n".join(problem.last_lines)).splitlines() if problem else []
        has_failed = record.failures[case] > 0 or case in unrepeated
        is_flaky = has_failed and record.full_passes[case] > 0
        if record.works(case):
            matched = anonymise(record.matched.get(case, ""))
            calls = record.calls[case]
            reports[case] = CaseReport("ok", detail, has_failed, {}, last_lines, calls, matched)
        elif problem:
            reports[case] = CaseReport(problem.status, detail, is_flaky, {}, last_lines)
    for column in indices(record.measured() & record.may_run):
        case, metric = evidence.columns.names[column]
        if case == IMPORT and not any(step.case == IMPORT for step in known.steps):
            continue  # it is only screened, and is no case of the user's
        figure, name = _figure(known, cell, column), metric_name(known.question, case, metric)
        if name == "wall" and case in rates:
            figure.median = rounded(1 / figure.median)
        reports.setdefault(case, CaseReport("ok", "", False, {})).metrics[name] = figure
    return reports


def _figure(known: Assessment, cell: Cell, column: int) -> Figure:
    evidence, record = known.evidence, known.evidence[cell]
    case, metric = evidence.columns.names[column]
    found, ratio, interval = evidence.against_reference(cell), None, None
    word: Word = "baseline" if cell == known.baseline else "unmeasured"
    if evidence.references.get(case) == known.baseline and found.count[column]:
        mean, margin = float(found.mean[column]), float(found.shown_margin[column])
        word = WORDS[known.figure(cell, column)]
        ratio, interval = rounded(math.exp(mean)), ratio_interval(mean - margin, mean + margin)
        step = _step_from_the_baseline(known, cell, column)
        if step:
            ratio, interval = ratio_of(known, step)
    logs = _like_for_like(known, record, column)
    at_least = bool(record.cut_off[column]) and metric != "memory"
    level = rounded(math.exp(median(logs)))
    return Figure(level, len(logs), ANSWERS[word], ratio, interval, at_least, word)


def _step_from_the_baseline(known: Assessment, cell: Cell, column: int) -> Step | None:
    """One that ends at this cell, from a release that cannot be told from the baseline.

    The cell's ratio is then the step's, which has had more rounds, and is shown as one figure.
    """
    evidence = known.evidence
    for step in known.attribution.blames:
        if step.after == cell and (step.case, step.metric) == evidence.columns.names[column]:
            before = evidence.against_reference(step.before)
            blur = evidence.between(step.before, step.after).shown_margin[column]
            if known.figure(step.before, column) in (Judgement.BETTER, Judgement.WORSE):
                continue
            if abs(before.mean[column]) <= max(blur, before.error[column]):
                return step
    return None


def _like_for_like(known: Assessment, record: Record, column: int) -> list[float]:
    """As cases drop out, the rest inherit their start-up costs: show the fullest samples.

    But a step in start-up is confirmed with its case alone, and its ratio holds only for that.
    """
    columns = known.evidence.columns
    logs = {n: row[column] for n, row in record.rows.items() if not math.isnan(row[column])}
    if columns.steady[column]:
        return list(logs.values())
    counts = {number: len(record.cases_run[number]) for number in logs}
    has_step = any((step.case, step.metric) == columns.names[column] for step in known.steps)
    wanted = min(counts.values()) if columns.startup[column] and has_step else max(counts.values())
    return [log for number, log in logs.items() if counts[number] == wanted]
