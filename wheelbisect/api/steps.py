"""The steps that need a plan: opening it, previewing it, and fetching its wheels."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from wheelbisect import phrases
from wheelbisect.analysis.states import (
    changed_packages,
)
from wheelbisect.api.outputs import Preview
from wheelbisect.config.cases import check_count
from wheelbisect.config.settings import Config
from wheelbisect.config.suites import listed_cases
from wheelbisect.doctor.preflight import Preflight
from wheelbisect.documents import Fetched, PlannedCell
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import Installer, UvInstaller, VirtualenvInstaller
from wheelbisect.envs.locks import open_cache
from wheelbisect.errors import BadInputError, CannotRunError
from wheelbisect.measure.duration import guess_seconds
from wheelbisect.measure.executors import Executor
from wheelbisect.measure.executors.local import LocalExecutor
from wheelbisect.measure.executors.slurm import SlurmExecutor
from wheelbisect.measure.experiment import require_packages
from wheelbisect.measure.journal import Run
from wheelbisect.measure.sampler import Budget, ProcessSampler
from wheelbisect.measure.workers.outcomes import lacks_module
from wheelbisect.model import Cell
from wheelbisect.packages.index.owners import sources_of
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.plan import Plan
from wheelbisect.packages.range_plan import open_plan
from wheelbisect.packages.state_plan import StatePlan, open_state_plan
from wheelbisect.packages.target import Target, read_target
from wheelbisect.packages.wheelhouse import fill_wheelhouse
from wheelbisect.progress import Progress
from wheelbisect.redact import redact
from wheelbisect.result import FORMAT, Setup
from wheelbisect.version import TOOL


@dataclass(frozen=True)
class Workspace:
    plan: Plan
    cache: EnvironmentCache
    machine: Preflight
    setup: Setup
    progress: Progress


@contextmanager
def open_workspace(
    config: Config,
    machine: Preflight,
    arguments: Sequence[str],
    progress: Progress,
    target_file: Path | None = None,
    sources: Sources | None = None,
) -> Iterator[Workspace]:
    options, on_gpu = config.options, bool(config.gpus)
    # This comes first, since it learns what must be redacted.
    sources = sources or sources_of(config)
    command = ["wheelbisect", *map(redact, arguments)]
    here = Target(machine.gpu if on_gpu else None)
    target = read_target(target_file, on_gpu) if target_file else here
    progress.status("planning")
    opener = open_state_plan if config.contents.states else open_plan
    with open_cache(config.cache_dir), opener(config, sources, target, progress) as plan:
        installer: Installer = (
            UvInstaller(plan.uv, progress)
            if options.installer == "uv"
            else VirtualenvInstaller(plan.uv.sources, config.cache_dir, progress)
        )
        python, spares = plan.toolchain.python, config.spares_sources
        cache = EnvironmentCache(config.cache_dir, installer, python, plan.base, spares)
        yield Workspace(plan, cache, machine, describe_setup(plan, command), progress)


def describe_setup(plan: Plan, command: list[str]) -> Setup:
    return Setup(
        format=FORMAT,
        tool=TOOL,
        command=command,
        axes=plan.axes,
        fixed=plan.fixed,
        python=str(plan.toolchain.python.version),
        cuda=plan.toolchain.cuda,
        cases={case.name: case.workload.name for case in plan.config.cases},
        reasons=plan.reasons,
    )


def list_suites(
    plan: Plan, sampler: ProcessSampler, ends: Sequence[Cell], progress: Progress
) -> Plan:
    """At both ends of the range, since a release may add cases."""
    config, cases = plan.config, [case for case in plan.config.cases if not case.workload.suite]
    for suite in (case for case in config.cases if case.workload.suite):
        listings = [sampler.list_cases(cell, suite) for cell in ends]
        require_packages(config, (result for result, _ in listings))
        found: dict[str, bool] = {}
        for _, listed in reversed(listings):
            found.update(listed)
        problem = next((result for result, _ in listings if result.status != "ok"), None)
        if problem and not found:
            tip = "Name its packages with --with, --with-requirements or --project."
            cause = f"the {suite.workload.name} suite cannot be listed: {problem.detail}"
            raise CannotRunError(cause, tip if lacks_module(problem.detail) else "Fix that.")
        if not found:
            raise BadInputError(f"--{suite.workload.name} finds no case to run", "Check the path.")
        own = listed_cases(suite, found, config.options.skip)
        taken = {case.name for case in cases}
        cases += (dataclasses.replace(c, name=c.function) if c.name in taken else c for c in own)
        timed = sum(case.is_timed for case in own)
        progress.say(f"{suite.workload.name}: {phrases.counted(len(own), 'case')}, {timed} timed")
    check_count(cases)
    return plan.with_config(dataclasses.replace(config, cases=tuple(cases)))


def choose_executor(work: Workspace, run: Run, budget: Budget) -> Executor:
    slurm = work.plan.config.slurm
    if slurm:
        return SlurmExecutor(slurm, work.plan.gpu, run, work.progress, budget.check)
    return LocalExecutor(
        work.machine.gpus if work.plan.gpu else [None], work.progress, budget.check
    )


def preview(work: Workspace) -> Preview:
    plan, cells = work.plan, _planned_cells(work)
    installed = []
    for cell in plan.cells:
        installed += [wheel for wheel in plan.recipe(cell).wheels.values() if not wheel.is_local]
    sizes = plan.index.sizes(installed)
    download = sum(size.download for size in sizes.values())
    if plan.config.options.installer == "uv":
        disk = sum(size.unpacked for size in sizes.values())  # environments are hardlinks
    else:
        disk = download + sum(sizes[wheel].unpacked for wheel in installed if wheel in sizes)
    return Preview(
        **asdict(_without_moved(work.setup, cells)),
        cells=cells,
        changed=changed_packages(plan.changes) if isinstance(plan, StatePlan) else {},
        calls={case.name: len(case.calls) for case in plan.config.cases if case.calls},
        seconds=guess_seconds(plan.config, len([c for c in cells if c.status == "ok"])),
        download_bytes=download,
        disk_bytes=disk,
        unsized_wheels=[wheel.filename for wheel in dict.fromkeys(installed) if wheel not in sizes],
    )


def fetch(work: Workspace, folder: Path) -> Fetched:
    filled, cells = fill_wheelhouse(work.plan, folder, work.progress), _planned_cells(work)
    return Fetched(
        **asdict(_without_moved(work.setup, cells)),
        cells=cells,
        dest=str(folder),
        wheels=[wheel.filename for wheel in filled.wheels],
        disk_bytes=sum((folder / wheel.filename).stat().st_size for wheel in filled.wheels),
        download_bytes=filled.downloaded,
        by_url=[item.name for item in work.plan.config.requirements if item.url],
    )


def _planned_cells(work: Workspace) -> list[PlannedCell]:
    recipes = {cell: work.plan.recipe(cell) for cell in work.plan.cells}
    first = next(cell for cell, recipe in recipes.items() if recipe.status == "ok")
    return [
        PlannedCell(
            versions=dict(cell),
            status=recipe.status,
            detail=recipe.detail,
            caveat=recipe.caveat,
            moved=work.plan.moved(first, cell),
            built=work.cache.for_python(work.plan.python(cell)).is_built(recipe.wheels.values()),
        )
        for cell, recipe in recipes.items()
    ]


def _without_moved(setup: Setup, cells: Sequence[PlannedCell]) -> Setup:
    held = {n: v for n, v in setup.fixed.items() if not any(n in cell.moved for cell in cells)}
    return replace(setup, fixed=held)
