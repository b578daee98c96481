"""The steps that need a plan: measuring it, previewing it, and fetching its wheels."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from msgspec.structs import asdict, astuple, replace

from wheelbisect import nvidia, phrases
from wheelbisect.analysis.advice import advise_settings
from wheelbisect.analysis.conclude import Conditions, conclude
from wheelbisect.analysis.states import (
    advise_presence,
    changed_packages,
    describe_states,
    set_mixes_aside,
)
from wheelbisect.api.outputs import IncompleteRunError, OutputFiles, Preview, Result
from wheelbisect.config.cases import check_count
from wheelbisect.config.settings import Config
from wheelbisect.config.suites import listed_cases
from wheelbisect.doctor.preflight import Preflight
from wheelbisect.documents import Fetched, PlannedCell
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import Installer, UvInstaller, VirtualenvInstaller
from wheelbisect.envs.locks import open_cache
from wheelbisect.errors import BadInputError, CannotRunError
from wheelbisect.explanation import FollowUp
from wheelbisect.explanation.follow_up import follow_up_on
from wheelbisect.measure.builder import CellBuilder
from wheelbisect.measure.executors import Executor
from wheelbisect.measure.executors.local import LocalExecutor
from wheelbisect.measure.executors.slurm import SlurmExecutor
from wheelbisect.measure.history import describe_job, files_read, make_header, resume
from wheelbisect.measure.journal import Run
from wheelbisect.measure.sampler import Budget, ProcessSampler
from wheelbisect.measure.standard_input import Input, Pipe, find_input
from wheelbisect.measure.vetting import VettingSampler
from wheelbisect.measure.workers.outcomes import lacks_module
from wheelbisect.model import Cell, Metric, OutOfTimeError, Question, has_releases
from wheelbisect.packages.advice import advise_project
from wheelbisect.packages.index.owners import sources_of
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.index.stored import stored_words
from wheelbisect.packages.installs import make_holds, make_installs
from wheelbisect.packages.plan import Plan
from wheelbisect.packages.range_plan import open_plan
from wheelbisect.packages.reproduce import reproducing_command
from wheelbisect.packages.state_plan import StatePlan, open_state_plan
from wheelbisect.packages.target import Target, read_target
from wheelbisect.packages.wheelhouse import fill_wheelhouse
from wheelbisect.progress import Progress
from wheelbisect.redact import redact
from wheelbisect.result import FORMAT, Setup
from wheelbisect.search.search import search
from wheelbisect.search.state import SearchState
from wheelbisect.search.states import StateSearch, search_states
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


def measure(work: Workspace, bisect: bool, started: float, outputs: OutputFiles) -> Result:
    plan, progress = work.plan, work.progress
    if not bisect:
        plan.require_few_cells()
    warnings = [
        f"warning: {c.message}. {c.tip}" for c in work.machine.checks if c.status == "warning"
    ]
    for line in (*warnings, *plan.reasons):
        progress.say(redact(line))
    given = find_input()
    outputs.spare([given.file] if given.file else [])
    question, budget = _pose_question(plan, bisect), Budget(started, plan.config.options.budget)
    with (
        closing(_open_run(plan, question, progress)) as run,
        closing(choose_executor(work, run, budget)) as executor,
    ):

        def open_sampler(plan: Plan, hidden: Collection[Path], given: Input) -> ProcessSampler:
            builder = CellBuilder(plan, work.cache, run, progress, budget.check, hidden, given)
            return ProcessSampler(plan, builder, run, executor, progress)

        if any(each.suite for each in plan.config.workloads):
            with suppress(OutOfTimeError):  # the search then ends at once, with a result
                plan = list_suites(plan, open_sampler(plan, (), Input()), plan.ends, progress)
            question = _pose_question(plan, bisect)
        pipe = Pipe(run.scratch_folder / "input", plan.config.options.timeout, budget.check)
        vetting = VettingSampler(plan, open_sampler, run, progress, given, pipe)
        states = None
        if isinstance(plan, StatePlan):
            whole = plan

            def narrow(along: Mapping[str, Collection[str]]) -> dict[str, list[str]]:
                vetting.plan = whole.narrowed(along)
                vetting.sampler.use_plan(vetting.plan)
                return vetting.plan.axes

            states = search_states(question, plan.changes, narrow, vetting, progress)
            axes = {name: list(each) for name, each in states.answer.question.axes.items()}
            vetting.plan = dataclasses.replace(cast(StatePlan, vetting.plan), axes=axes)
        state = states.answer if states else search(question, vetting, progress)
        budget.release_reserve()
        follow_up = follow_up_on(plan.config, state, vetting.sampler, progress)
        follow_up.hidden_files, follow_up.shared_files = vetting.hidden_files, vetting.shared_files
        follow_up.why_serial, follow_up.is_rate = vetting.why_serial, vetting.sampler.reads_a_rate
        setup = describe_setup(vetting.plan, work.setup.command)
        result = analyse(vetting.plan, state, follow_up, setup, work.machine, states)
        _describe_releases(result, vetting.plan, vetting.sampler)
        result.job = describe_job(run, plan.config, vetting.input.file)
        (run.pause if result.stopped else run.finish)(result.to_json())
        try:
            outputs.spare(files_read(run))
        except BadInputError as error:
            tip = "The result is kept. Write it to another file with wheelbisect report."
            raise IncompleteRunError(str(error), tip, result) from None
    return result


def _describe_releases(result: Result, plan: Plan, sampler: ProcessSampler) -> None:
    for finding in (each for each in result.findings if has_releases(result.axes, each.package)):
        package, release = finding.package, (finding.package, finding.after)
        wheels = [w for w in plan.index.wheels(package) if str(w.version) == finding.after]
        finding.yanked = bool(wheels) and all(wheel.yanked for wheel in wheels)
        own = (each.environment for each in sampler.built_cells if release in each.cell)
        url = next((environment.release_notes(package) for environment in own), "")
        finding.notes_url = nvidia.RELEASE_NOTES.get(nvidia.library_of(package) or "", redact(url))


def list_suites(
    plan: Plan, sampler: ProcessSampler, ends: Sequence[Cell], progress: Progress
) -> Plan:
    """At both ends of the range, since a release may add cases."""
    config, cases = plan.config, [case for case in plan.config.cases if not case.workload.suite]
    for suite in (case for case in config.cases if case.workload.suite):
        listings = [sampler.list_cases(cell, suite) for cell in ends]
        found = {name: timed for _, each in listings[::-1] for name, timed in each.items()}
        if problem := not found and next((r for r, _ in listings if r.status != "ok"), None):
            tip = "Name its packages with --with, --with-requirements or --project."
            cause = f"the {suite.workload.name} suite cannot be listed: {problem.detail}"
            raise CannotRunError(cause, tip if lacks_module(problem.detail) else "Mend that.")
        if not found:
            raise BadInputError(f"--{suite.workload.name} finds no case to run", "Check the path.")
        own = listed_cases(suite, found, config.options.skip)
        taken = {case.name for case in cases}
        cases += (dataclasses.replace(c, name=c.function) if c.name in taken else c for c in own)
        timed = sum(case.is_timed for case in own)
        progress.say(f"{suite.workload.name}: {phrases.counted(len(own), 'case')}, {timed} timed")
    check_count(cases)
    return plan.with_config(dataclasses.replace(config, cases=tuple(cases)))


def _pose_question(plan: Plan, bisect: bool) -> Question:
    config = plan.config
    whole: list[Metric] = ["steady", "memory"]
    whole += [] if config.figure_rule else ["cold"]
    return Question(
        axes=plan.axes,
        cases=[case.name for case in config.cases],
        threshold=config.options.threshold,
        baselines=plan.baselines,
        assumed=frozenset(
            p for p in plan.axes if nvidia.axis_key(p) in config.ranges.keys() - config.baselines
        ),
        bisect=bisect,
        serial=config.options.serial,
        may_share=any(
            c.is_timed and not (c.command or c.workload.is_built_in) for c in config.cases
        ),
        times_import=any(c.is_timed and not (c.command or c.workload.suite) for c in config.cases),
        untimed=frozenset(case.name for case in config.cases if not case.is_timed),
        metrics={case.name: whole for case in config.cases if case.command},
    )


def _open_run(plan: Plan, question: Question, progress: Progress) -> Run:
    config, header = plan.config, make_header(plan.config, plan.gpu, question)
    if config.options.resume and (run := resume(config.cache_dir, header)):
        usable, outdated = run.recorded.usable, run.recorded.outdated
        progress.say(f"Resuming with {usable + outdated} samples from {run.folder}")
        if outdated:
            progress.say(
                f"An earlier release took {outdated} of them in another way. They stay in the"
                " journal, and their cells are measured again."
            )
        return run
    if config.options.resume:
        progress.say("This command has no interrupted run here, so it starts afresh.")
    run = Run.start(config.cache_dir, header)
    progress.say(f"Samples and logs go to {run.folder}")
    return run


def choose_executor(work: Workspace, run: Run, budget: Budget) -> Executor:
    if slurm := work.plan.config.slurm:
        return SlurmExecutor(slurm, work.plan.gpu, run, work.progress, budget.check)
    return LocalExecutor(
        work.machine.gpus if work.plan.gpu else [None], work.progress, budget.check
    )


def analyse(
    plan: Plan,
    state: SearchState,
    follow_up: FollowUp,
    setup: Setup,
    machine: Preflight,
    states: StateSearch | None = None,
) -> Result:
    config, rule = plan.config, plan.config.figure_rule
    conditions = Conditions(
        setup=setup,
        machine=machine.summarise(on_gpu=bool(plan.gpu)),
        visible_gpus=len(plan.gpu.visible) if plan.gpu else 0,
        whole_cases=[case.name for case in config.cases if case.command],
        metric_pattern=rule.pattern.pattern if rule else None,
        higher_is_better=follow_up.is_rate,
        wants_cpu_reference=config.options.cpu_reference,
    )
    mixes, remainder = set_mixes_aside(states) if states else ([], "")
    inventory = plan.inventory([state.baseline, *state.evidence.records])
    result = conclude(state, follow_up, inventory, conditions)
    result.caveats[:0] = plan.caveats
    result.holds = make_holds(result, plan)
    result.installs = [*make_installs(result, plan), *advise_settings(result)]
    if project := config.contents.project:
        has_torch = "torch" in inventory.installed[state.baseline]
        result.installs[:0] = advise_project(result, project, has_torch)
    if states:
        result.mixes, result.remainder = mixes, remainder
        describe_states(result, states, [each.name for each in config.contents.states])
        result.installs += advise_presence(result, states.changes)
    result.reproduce = reproducing_command(plan, result)
    if follow_up.why_serial:
        result.reproduce.insert(2, "--serial")
        result.caveats.append(f"The processes ran one at a time, since {follow_up.why_serial}.")
    result.indexes = stored_words(plan.index.shared, plan.index.sources.locations)
    return Result(*astuple(result))


def require_baseline(result: Result) -> None:
    is_measured = any(cell.standing == "baseline" for cell in result.cells)
    if result.stopped == "interrupted" or is_measured or not result.axes:
        return
    if not (tried := [cell for cell in result.cells if cell.status != "ok"]):
        tip = "Run it again with --resume and a larger --budget."
        raise IncompleteRunError("the budget ran out before anything was measured", tip, result)
    cell = next((cell for cell in tried if cell.versions == result.baseline), tried[0])
    tip = "Mend that, or choose another range or --baseline."
    if result.states:
        tip = "The job must run in the good state. Mend that, or choose another --good."
    if lacks_module(cell.detail):
        tip = (
            "Name the job's packages with --with or --with-requirements, or give a venv as --base."
        )
    if cell.status == "wrong-library":
        tip = "Take that file out of LD_PRELOAD, or whatever else loads it, and run again."
    cause = f"{phrases.cell(result, cell.versions)} is {cell.status}: {cell.detail}"
    raise IncompleteRunError(f"nothing could be compared: {cause}", tip, result)


def preview(work: Workspace) -> Preview:
    plan, cells = work.plan, _planned_cells(work)
    installed = [w for c in plan.cells for w in plan.recipe(c).wheels.values() if not w.is_local]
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
