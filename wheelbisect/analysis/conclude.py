"""Puts a finished search together into a result."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from msgspec.structs import asdict

from wheelbisect.analysis.caveats import make_caveats
from wheelbisect.analysis.cells import case_reports, cell_status, confirmed_columns, cpu_references
from wheelbisect.analysis.findings import make_findings
from wheelbisect.analysis.notes import make_notes, make_remedy
from wheelbisect.analysis.pins import choose_pins, make_bounds
from wheelbisect.analysis.verdict import (
    CellVerdict,
    cell_verdicts,
    judge,
    unproven_cases,
    unused_axes,
)
from wheelbisect.explanation import FollowUp
from wheelbisect.model import Cell, Inventory, Metric, moved, order
from wheelbisect.redact import anonymise
from wheelbisect.result import CellReport, CpuFigure, Figure, Machine, Result, Setup, rounded
from wheelbisect.search.state import SearchState

_NAMES: dict[CellVerdict, Literal["good", "doubtful", "bad"]] = {
    CellVerdict.GOOD: "good",
    CellVerdict.DOUBTFUL: "doubtful",
    CellVerdict.BAD: "bad",
}

_Figure = TypeVar("_Figure", Figure, CpuFigure)


@dataclass(frozen=True)
class Conditions:
    """How the samples were taken."""

    setup: Setup
    machine: Machine
    visible_gpus: int
    whole_cases: Sequence[str]  # those that are a whole process
    metric_pattern: str | None
    higher_is_better: bool
    wants_cpu_reference: bool


def conclude(
    state: SearchState, follow_up: FollowUp, inventory: Inventory, conditions: Conditions
) -> Result:
    axes, verdicts = conditions.setup.axes, cell_verdicts(state)
    judged = judge(state, verdicts, follow_up.shared_files)
    verdict, reason = judged.verdict, judged.reason
    unused, records = unused_axes(state), state.evidence.records.values()
    published = {package: inventory.published[package] for package in axes}
    pins, tested = (
        ({}, {}) if verdict == "inconclusive" else choose_pins(state, verdicts, inventory)
    )
    findings = make_findings(
        state,
        verdicts,
        inventory.published.__getitem__,
        partial(moved, inventory.installed),
        follow_up.causes.get,
    )
    result = Result(
        **asdict(conditions.setup),
        mode="bisect" if state.question.bisect else "grid",
        machine=conditions.machine,
        threshold=state.question.threshold,
        baseline=dict(state.baseline),
        published=published,
        cells=_cells(state, inventory, verdicts),
        findings=[] if follow_up.shared_files else findings,
        verdict=verdict,
        reason=reason,
        pins=[pin for package, pin in pins.items() if package not in unused],
        tested=[pin for package, pin in tested.items() if package not in unused],
        unused=unused,
        untimed=[case for case in state.question.cases if case in state.question.untimed],
        stopped=state.stopped,
        notes=[],
        copies={
            p: {v: anonymise(Path(at).name) for v, at in found.items()}
            for p, found in inventory.copies.items()
        },
        metric_pattern=conditions.metric_pattern and anonymise(conditions.metric_pattern),
        higher_is_better=conditions.higher_is_better,
        uncompared=follow_up.uncompared,
        unproven=unproven_cases(state),
        gpu_busy=follow_up.gpu_busy,
        avoided=dict(sum((record.avoided for record in records), Counter())),
        endured=dict(sum((record.endured for record in records), Counter())),
    )
    for versions in filter(None, inventory.installed.values()):
        result.fixed = {name: v for name, v in result.fixed.items() if versions.get(name) == v}
    result.cpu_reference = cpu_references(result, follow_up.on_cpu)
    _name_wall_figures(result, conditions.whole_cases)
    result.remedy = make_remedy(result, judged)
    result.bounds = make_bounds(result)
    result.caveats = make_caveats(result, state, follow_up)
    result.notes = make_notes(
        result, state, inventory.unlisted, conditions.visible_gpus, conditions.wants_cpu_reference
    )
    return result


def _cells(
    state: SearchState, inventory: Inventory, verdicts: Mapping[Cell, CellVerdict]
) -> list[CellReport]:
    axes, confirmed, reports = state.question.axes, confirmed_columns(state), []
    for cell in sorted(state.evidence.records, key=lambda c: [order(axes, *pair) for pair in c]):
        record = state.evidence[cell]
        status, detail = cell_status(record)
        judged = not record.void and status != "unsupported" and cell in verdicts
        named = _NAMES[verdicts[cell]] if judged else None
        reports.append(
            CellReport(
                versions=dict(cell),
                status=status,
                samples=0 if record.void else record.samples,
                standing="baseline" if cell == state.baseline and not record.dead else named,
                detail=detail,
                caveat=inventory.caveats[cell],
                moved=moved(inventory.installed, state.baseline, cell),
                loaded=record.loaded,
                cases=case_reports(state, cell, confirmed),
            )
        )
    return reports


def _name_wall_figures(result: Result, whole: Collection[str]) -> None:
    """The search knows a whole process's time as its `steady`, and a rate as its inverse."""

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
