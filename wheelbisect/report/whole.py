"""Gives the figures of whole processes their public form.

The search knows a process's time as its `steady`, and a figure that should be high as its inverse.
"""

from collections.abc import Collection
from typing import TypeVar

from wheelbisect.report.numbers import rounded
from wheelbisect.report.result import CpuFigure, Figure, Result
from wheelbisect.search.model import Metric

_Figure = TypeVar("_Figure", Figure, CpuFigure)


def name_wall_figures(result: Result, whole: Collection[str]) -> None:
    def rename(metrics: dict[Metric, _Figure]) -> dict[Metric, _Figure]:
        if "steady" in metrics and result.higher_is_better:
            metrics["steady"].median = rounded(1 / metrics["steady"].median)
        return {"wall" if name == "steady" else name: each for name, each in metrics.items()}

    for finding in result.findings:
        if finding.case in whole and finding.metric == "steady":
            finding.metric = "wall"
    for case in whole:
        for report in (cell.cases[case] for cell in result.cells if case in cell.cases):
            report.metrics = rename(report.metrics)
        if reference := result.cpu_reference.get(case):
            reference.metrics = rename(reference.metrics)
