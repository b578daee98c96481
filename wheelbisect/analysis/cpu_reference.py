"""`--cpu-reference`: the cells in which the GPU is slower than the CPU."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median

from wheelbisect import phrases
from wheelbisect.analysis.findings import metric_name
from wheelbisect.model import CaseResult, Metric
from wheelbisect.redact import anonymise
from wheelbisect.result import CellReport, CpuFigure, CpuReference, Result, rounded
from wheelbisect.search.judge import Assessment


def cpu_references(
    known: Assessment,
    cells: Sequence[CellReport],
    on_cpu: Mapping[str, Sequence[CaseResult]],
    rates: Collection[str],
) -> dict[str, CpuReference]:
    policy, references = known.policy, {}
    limits: dict[Metric, tuple[float, float]] = {
        "steady": (policy.threshold, policy.least_call_seconds),
        "first": (policy.other_threshold, policy.least_start_seconds),
    }
    for case, samples in on_cpu.items():
        references[case] = CpuReference(samples[-1].status, anonymise(samples[-1].detail), {})
        for metric, (threshold, least) in limits.items():
            figures = [each.figures[metric] for each in samples if metric in each.figures]
            if not figures:
                continue
            name = metric_name(known.question, case, metric)
            power = -1 if name == "wall" and case in rates else 1  # a rate is given as printed
            # Past the slowest CPU sample, since the two were not timed in the same rounds.
            limit = max(max(figures) * (1 + threshold), max(figures) + least)
            slower = []
            for cell in cells if len(figures) >= policy.fewest_rounds else ():
                level = _median(cell, case, name)
                if level and level**power > limit:
                    slower.append(cell.versions)
            level = rounded(median(figures) ** power)
            references[case].metrics[name] = CpuFigure(level, len(figures), slower)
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
            cells = [cell for cell in result.cells if cell.versions in figure.gpu_slower]
            if not cells:
                continue
            names = phrases.listing(phrases.cell_name(result, cell.versions) for cell in cells)
            ends = [_median(cell, case, metric) for cell in cells]
            amounts = (phrases.amount(result, end, case, metric) for end in (min(ends), max(ends)))
            yield (
                f"The GPU is slower than the CPU at {case} {phrases.metric(result, metric)}:"
                f" {' to '.join(dict.fromkeys(amounts))} on {names}, against"
                f" {phrases.amount(result, figure.median, case, metric)} on the CPU."
            )
    if faster:
        yield f"The GPU was not found slower than the CPU at {phrases.listing(faster)}."


def _median(cell: CellReport, case: str, metric: Metric) -> float:
    figure = cell.cases[case].metrics.get(metric) if case in cell.cases else None
    return figure.median if figure else 0
