"""Each case's figures on the CPU, and the cells whose GPU figures are worse."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from wheelbisect.redact import anonymise
from wheelbisect.report import phrases
from wheelbisect.report.numbers import rounded
from wheelbisect.report.result import CellReport, CpuFigure, CpuReference, Result
from wheelbisect.search.columns import OTHER_THRESHOLD, SMALLEST_CHANGE
from wheelbisect.search.model import CaseResult, Metric

_FEWEST_SAMPLES = 3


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
                names = phrases.listing(" with ".join(cell.versions.values()) for cell in cells)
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
