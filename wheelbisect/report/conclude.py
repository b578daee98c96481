"""Puts a plan and its finished search together into a result."""

import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec.structs import asdict
from packaging.version import Version

from wheelbisect import __version__
from wheelbisect.doctor.preflight import Preflight, preflight
from wheelbisect.doctor.surroundings import Surroundings
from wheelbisect.measure.background import Background
from wheelbisect.measure.gpu import Gpu
from wheelbisect.measure.profiles import Sides
from wheelbisect.plan.matrix import Options
from wheelbisect.plan.plan import Plan
from wheelbisect.redact import anonymise
from wheelbisect.report.bounds import make_bounds
from wheelbisect.report.cells import case_reports, cell_status, confirmed_columns
from wheelbisect.report.findings import make_findings
from wheelbisect.report.installs import make_installs
from wheelbisect.report.notes import make_notes
from wheelbisect.report.pins import make_pins
from wheelbisect.report.profile import make_profile, timed_seconds
from wheelbisect.report.reference import cpu_references
from wheelbisect.report.reproduce import reproducing_command
from wheelbisect.report.result import FORMAT, CellReport, Machine, Profile, Result, Setup
from wheelbisect.report.verdict import judge, unproven_cases, unused_axes
from wheelbisect.report.whole import name_wall_figures
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import Cell, Step
from wheelbisect.search.standing import Standing, standings

_STANDINGS: dict[Standing, Literal["good", "doubtful", "bad"]] = {
    Standing.GOOD: "good",
    Standing.DOUBTFUL: "doubtful",
    Standing.BAD: "bad",
}


def describe_setup(plan: Plan, command: Sequence[str]) -> Setup:
    return Setup(
        format=FORMAT,
        tool=f"wheelbisect {__version__}",
        command=list(command),
        axes=plan.axes,
        fixed=plan.fixed,
        python=str(plan.toolchain.python.version),
        cuda=plan.toolchain.cuda,
        cases={case.name: case.workload.name for case in plan.settings.cases},
        reasons=list(plan.toolchain.reasons),
    )


def conclude(
    plan: Plan,
    inquiry: Inquiry,
    background: Background,
    command: Sequence[str],
    options: Options | None = None,
    machine: Preflight | None = None,
) -> Result:
    standing = standings(inquiry)
    verdict, reason = judge(inquiry, standing)
    unused, records = unused_axes(inquiry), inquiry.evidence.records.values()
    published = {package: plan.published(package) for package in plan.axes}
    pins: dict[str, str] = {}
    if verdict != "inconclusive":
        ran = [cell for cell, record in inquiry.evidence.records.items() if record.passed]
        pins = make_pins(plan.axes, inquiry.baseline, standing, set(ran), published, plan.copies)
    rule, profile = plan.settings.figure_rule, partial(_profile, plan, inquiry, background)
    result = Result(
        **asdict(describe_setup(plan, command)),
        mode="bisect" if inquiry.question.bisect else "grid",
        machine=_machine(plan.gpu, machine or preflight(plan.settings, Surroundings())),
        threshold=inquiry.question.threshold,
        baseline=dict(inquiry.baseline),
        published=published,
        cells=_cells(plan, inquiry, standing),
        findings=make_findings(inquiry, standing, plan.published, plan.moved, profile),
        verdict=verdict,
        reason=reason,
        pins=[pin for package, pin in pins.items() if package not in unused],
        unused=unused,
        stopped=inquiry.stopped,
        notes=[],
        copies={
            p: {v: anonymise(Path(at).name) for v, at in found.items()}
            for p, found in plan.copies.items()
        },
        metric_pattern=anonymise(rule.pattern.pattern) if rule else None,
        higher_is_better=bool(rule and rule.higher_is_better),
        uncompared=background.uncompared,
        unproven=unproven_cases(inquiry),
        gpu_busy=background.gpu_busy,
        avoided=dict(sum((record.avoided for record in records), Counter())),
        endured=dict(sum((record.endured for record in records), Counter())),
    )
    for cell in result.cells:
        result.fixed = {name: v for name, v in result.fixed.items() if name not in cell.moved}
    result.cpu_reference = cpu_references(result, background.on_cpu)
    name_wall_figures(result, [case.name for case in plan.settings.cases if case.command])
    result.bounds = make_bounds(result)
    result.installs = make_installs(result, plan)
    result.reproduce = reproducing_command(plan, options or {}, result)
    result.notes = make_notes(result, inquiry, plan)
    return result


def _machine(gpu: Gpu | None, machine: Preflight) -> Machine:
    found = machine.describe()
    return Machine(
        gpu=gpu.name if gpu else None,
        driver=gpu.driver if gpu else None,
        platform=f"{platform.system()} {platform.machine()}",
        os=found.os.name + (" in WSL" if found.os.wsl else ""),
        cpu=found.cpu.model,
        cores=found.cpu.cores,
        memory_bytes=found.memory_bytes,
        gpu_memory_bytes=found.gpu.memory_bytes if gpu and found.gpu else None,
    )


def _profile(plan: Plan, inquiry: Inquiry, background: Background, step: Step) -> Profile:
    settings = plan.settings
    why = "the run was cut short" if settings.profiles else "--no-profile was given"
    sides = background.profiles.get(step, Sides(problem=why))
    timed = timed_seconds(inquiry, step)
    own_unit = settings.figure_rule and any(
        c.command for c in settings.cases if c.name == step.case
    )
    return make_profile(sides, None if own_unit else timed, step.change if timed else 0)


def _cells(plan: Plan, inquiry: Inquiry, standing: Mapping[Cell, Standing]) -> list[CellReport]:
    confirmed, reports = confirmed_columns(inquiry), []
    for cell in sorted(inquiry.evidence.records, key=lambda c: [Version(v) for _, v in c]):
        record, recipe = inquiry.evidence[cell], plan.recipe(cell)
        status, detail = cell_status(record)
        judged = not record.void and status != "unsupported" and cell in standing
        named = _STANDINGS[standing[cell]] if judged else None
        reports.append(
            CellReport(
                versions=dict(cell),
                status=status,
                samples=0 if record.void else record.samples,
                standing="baseline" if cell == inquiry.baseline and record.passed else named,
                detail=detail,
                caveat=recipe.caveat,
                moved=plan.moved(inquiry.baseline, cell) if recipe.wheels else {},
                loaded=record.loaded,
                cases=case_reports(inquiry, cell, confirmed),
            )
        )
    return reports
