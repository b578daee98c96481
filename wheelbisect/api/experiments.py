"""The steps of `explain` that need environments: the experiments on a finding's two sides."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from wheelbisect import nvidia, phrases
from wheelbisect.analysis.stored import change_of, installed_in, sides_of
from wheelbisect.api.steps import Workspace, choose_executor, list_suites
from wheelbisect.calls import Attention, Call, Convolution
from wheelbisect.calls.source import function_name
from wheelbisect.config.cases import select_cases
from wheelbisect.config.figures import figure_cases, parse_figures
from wheelbisect.errors import BadInputError
from wheelbisect.explanation import SERVED, Change
from wheelbisect.explanation.call_scripts import FIGURE, write_call_script
from wheelbisect.explanation.engines import engines_in, errata_against
from wheelbisect.explanation.profiles import Profiler
from wheelbisect.explanation.reproducers import ReproducerSearch, Setting, judge_call, make_header
from wheelbisect.explanation.scripts import CASE
from wheelbisect.explanation.trials import Trial
from wheelbisect.explanation.workarounds import WorkaroundSearch, switches_for, with_switch
from wheelbisect.measure.builder import CellBuilder
from wheelbisect.measure.executors import Executor
from wheelbisect.measure.job_files import JobFiles
from wheelbisect.measure.journal import Header, Run
from wheelbisect.measure.sampler import Budget, ProcessSampler
from wheelbisect.measure.standard_input import Input, Pipe, restore_input
from wheelbisect.measure.sweeps import bound_of
from wheelbisect.model import IMPORT, Case, Cell, OutOfTimeError, has_releases, with_version
from wheelbisect.packages.plan import Plan
from wheelbisect.packages.state_plan import StatePlan
from wheelbisect.policy import Policy
from wheelbisect.redact import anonymise
from wheelbisect.result import (
    Finding,
    Operation,
    Profile,
    Reproducer,
    Result,
    Workaround,
    to_json,
    worst_call,
)


@dataclass
class _Experiments:
    work: Workspace
    result: Result
    finding: Finding
    change: Change
    run: Run
    executor: Executor
    budget: Budget
    stdin: Input

    def open_sampler(self, plan: Plan) -> ProcessSampler:
        config, progress = plan.config, self.work.progress
        job = [(each.name, each.command) for each in config.workloads]
        hidden = JobFiles(config.folders, config.cache_dir, job).hidden
        builder = CellBuilder(
            plan, self.work.cache, self.run, progress, self.budget.check, hidden, self.stdin
        )
        return ProcessSampler(plan, builder, self.run, self.executor, progress)

    def open_trial(self, plan: Plan, sampler: ProcessSampler) -> Trial:
        config, threshold = plan.config, self.result.threshold
        if self.finding.calls:  # many of which lie just beyond it
            threshold /= 2
        policy, progress = Policy(threshold=threshold), self.work.progress
        # Kernel time needs no turns, and `cudnn.benchmark` needs the card to itself.
        serial = config.options.serial or any(case.calls for case in config.cases)
        return Trial(sampler, config.cases, self.change.good, policy, serial, progress)

    def try_script(self, file: Path) -> Trial:
        plan = self.work.plan
        (case,) = select_cases([str(file)], [], {})
        case = replace(case, is_timed=bool(self.change.metric))
        plan = plan.with_config(replace(plan.config, cases=(case,), figures=None))
        return self.open_trial(plan, self.open_sampler(plan))

    def try_call_script(self, file: Path) -> Trial:
        plan, is_timed = self.work.plan, bool(self.change.metric)
        cases = tuple(replace(c, is_timed=is_timed) for c in select_cases([str(file)], [], {}))
        figures = parse_figures([FIGURE] if is_timed else [], None, higher=False, lower=False)
        plan = plan.with_config(replace(plan.config, cases=cases, figures=figures, compares=False))
        return self.open_trial(plan, self.open_sampler(plan))


def experiment(
    work: Workspace, result: Result, finding: Finding, budget: Budget, is_stale: bool
) -> bytes:
    """Fills in the finding. Returns the job's own values, if its reproducer needs them.

    `is_stale` says that the job has changed since its operations were found.
    """
    plan, inputs = work.plan, b""
    plan, change = _restore(plan, result, finding)
    work = replace(work, plan=plan)
    with (
        closing(Run.start(plan.config.cache_dir, Header(format=1, command_key="explain"))) as run,
        closing(choose_executor(work, run, budget)) as executor,
    ):
        pipe = Pipe(run.scratch_folder / "input", plan.config.options.timeout, budget.check)
        stdin = restore_input(result.job.stdin if result.job else "", pipe)
        lab = _Experiments(work, result, finding, change, run, executor, budget, stdin)
        finding.reproducer, finding.workarounds = Reproducer(False, "the budget ran out first"), []
        try:
            if finding.calls:
                _reproduce_call(lab)
                _experiment_on_call(lab)
            else:
                sampler = _find_case(lab)
                profiler = Profiler(sampler, plan.config.options.serial)
                _find_operations(lab, sampler, profiler, is_stale)
                inputs = _find_reproducer(lab, sampler, profiler)
                functions = [case for case in lab.work.plan.config.cases if not case.calls]
                _find_workarounds(lab, lab.change, functions)
        except OutOfTimeError:
            finding.caveats.append("The budget ran out, so this is what was known by then.")
        run.finish(to_json(result))
    return inputs


def _restore(plan: Plan, result: Result, finding: Finding) -> tuple[Plan, Change]:
    sides = sides_of(result, finding)
    if isinstance(plan, StatePlan):
        if finding.package not in plan.changes.versions:
            raise BadInputError(
                f"{finding.package} no longer differs between {' and '.join(result.states)}",
                "Restore the two states, or run the search again.",
            )
        along = [p for p in finding.moved if p in plan.changes.versions]
        plan = plan.narrowed({finding.package: along})
    for side in sides:
        plan = plan.hold(tuple(side.versions.items()), installed_in(result, side))
    return plan, change_of(result, finding, *sides)


def _find_case(lab: _Experiments) -> ProcessSampler:
    plan, change = lab.work.plan, lab.change
    if any(each.suite for each in plan.config.workloads):
        plan = list_suites(
            plan, lab.open_sampler(plan), [change.good, change.bad], lab.work.progress
        )
    reported: dict[str, list[str]] = {}
    for each in filter(lambda each: each.name, lab.result.figures.values()):
        reported.setdefault(each.command, []).append(each.name)
    with_figures = (*plan.config.cases, *figure_cases(plan.config.cases, reported))
    plan = plan.with_config(replace(plan.config, cases=with_figures))
    lab.work = replace(lab.work, plan=plan)
    cases = {case.name: case for case in plan.config.cases}
    if change.case not in (*cases, IMPORT):
        raise BadInputError(
            f"the job has changed: it no longer has the case {change.case}",
            "Restore it, or run the search again.",
        )
    lab.change = replace(change, is_whole=change.case in cases and bool(cases[change.case].command))
    return lab.open_sampler(plan)


def _find_operations(
    lab: _Experiments, sampler: ProcessSampler, profiler: Profiler, is_stale: bool
) -> None:
    finding, change = lab.finding, lab.change
    finding.trackers = list(filter(None, _trackers(lab, sampler)))
    if any(each.server for each in lab.work.plan.config.workloads):
        finding.profile = Profile(problem=SERVED)
    elif is_stale or not (finding.operations or (finding.profile and finding.profile.unexplained)):
        lab.work.progress.say(f"Profiling {phrases.figure_name(lab.result, finding)}")
        if change.metric not in (None, "cold") and not change.at_least:
            sampler.prime([change.before, change.after], change.case)
        cause = profiler.cause(change)
        finding.profile, finding.operations = cause.profile, cause.operations


def _trackers(lab: _Experiments, sampler: ProcessSampler) -> Iterator[str]:
    package, environment = lab.finding.package, sampler.built(lab.change.bad).environment
    library = nvidia.library_of(package)
    yield nvidia.TRACKERS[library] if library else environment.tracker(package)
    if library:  # which of its calls a framework makes is the framework's choice
        yield environment.tracker("torch")


def _reproduce_call(lab: _Experiments) -> None:
    """The result has the call and its kernels, so nothing need be traced."""
    finding, change, told = lab.finding, lab.change, worst_call(lab.result, lab.finding)
    sampler, function = lab.open_sampler(lab.work.plan), function_name(told.call)
    finding.trackers = list(filter(None, _trackers(lab, sampler)))
    operation = Operation(function, str(told.call), 1, None, None, detail=told.detail)
    if told.seconds:
        (operation.before, operation.after), operation.share = told.seconds, 1
    finding.operations = [operation]
    header = make_header(change, _setting(lab, sampler), ["torch"], function)
    bound = lab.work.plan.config.tolerance or bound_of(told.call)
    script = write_call_script(told.call, header, change.metric, bound)
    file = lab.run.scratch_folder / f"{CASE}.py"
    file.write_text(script)
    lab.work.progress.say(f"Trying a script of {len(script.splitlines())} lines on both sides")
    finding.reproducer = judge_call(lab.try_call_script(file), change)
    finding.reproducer.script = script


def _experiment_on_call(lab: _Experiments) -> None:
    """The call alone is the job. A cure must not harm the rest of the user's own file."""
    plan, told = lab.work.plan, worst_call(lab.result, lab.finding)
    whole = next((c for c in plan.config.cases if c.name == told.name.rpartition(":")[0]), None)
    if not whole:
        return
    alone = replace(whole, name=CASE, calls={1: told.call})
    cases = [alone] if whole.workload.is_built_in else [alone, whole]
    if not isinstance(told.call, Convolution) or not told.call.benchmark:
        plan = plan.with_config(replace(plan.config, cases=(alone,)))
        _read_plans(lab, lab.open_trial(plan, lab.open_sampler(plan)), told.call)
    if lab.change.metric != "cold":
        change = replace(lab.change, case=CASE, size=math.log(told.ratio or 1))
        is_forced = isinstance(told.call, Attention) and bool(told.call.backends)
        _find_workarounds(lab, change, cases, is_forced)


def _read_plans(lab: _Experiments, trial: Trial, call: Call | None = None) -> None:
    finding, change = lab.finding, lab.change
    if not lab.work.plan.gpu:
        return
    logs = {cell: trial.plans(cell, CASE) for cell in (change.before, change.after)}
    finding.plans = anonymise(logs[change.bad])
    before, after = (engines_in(log, call) for log in logs.values())
    finding.engines = (before, after) if before or after else None


def _setting(lab: _Experiments, sampler: ProcessSampler) -> Setting:
    plan, finding, bad = lab.work.plan, lab.finding, lab.change.bad
    environment, python = sampler.built(bad).environment, plan.python(bad).version
    if lab.change.is_worse:
        good_version, bad_version = finding.before, finding.after
    else:
        good_version, bad_version = finding.after, finding.before
    owners = {}
    for package in environment.records:
        for module in environment.top_level_modules(package):
            owners[module] = package
    return Setting(
        finding.package,
        good=good_version,
        bad=bad_version,
        installed=plan.installed([bad])[bad],
        moved=[*finding.given, *finding.moved],
        owners=owners,
        python=f"{python.major}.{python.minor}",
        device="cuda" if plan.gpu else "cpu",
    )


def _find_reproducer(lab: _Experiments, sampler: ProcessSampler, profiler: Profiler) -> bytes:
    finding, setting, folder = lab.finding, _setting(lab, sampler), lab.run.scratch_folder
    search = ReproducerSearch(
        lab.change, setting, profiler, lab.try_script, folder, lab.work.progress
    )
    try:
        search.run(finding.operations)
    finally:
        finding.reproducer = search.best
    if search.best.shows and not search.best.needs_inputs and "torch" in setting.installed:
        (file := folder / f"{CASE}.py").write_text(search.best.script, encoding="utf-8")
        _read_plans(lab, lab.try_script(file))
    return search.inputs_file.read_bytes() if search.best.needs_inputs else b""


def _find_workarounds(
    lab: _Experiments, change: Change, cases: Sequence[Case], is_forced: bool = False
) -> None:
    plan, finding, bad = lab.work.plan, lab.finding, change.bad
    plan = plan.with_config(replace(plan.config, cases=tuple(cases)))
    called = list(finding.operations)
    if finding.profile:
        called += finding.profile.library_calls
    device = "cuda" if plan.gpu else "cpu"
    names = [call.name for call in called]
    switches = list(switches_for(names, plan.recipe(bad).wheels, device, is_forced))
    if finding.engines:
        good_engines, bad_engines = finding.engines if change.is_worse else finding.engines[::-1]
        switches += filter(None, [errata_against(bad_engines, good_engines, bad)])
    candidates = {}
    for each in switches:
        cell = with_switch(bad, each, lab.run.scratch_folder)
        candidates[cell] = each
        plan = plan.like(cell, bad)
    plan, newest = _newest(plan, lab.result, finding, bad)
    candidates |= newest
    finding.workarounds = list(candidates.values())
    if not candidates:
        return
    trial = lab.open_trial(plan, lab.open_sampler(plan))
    if not WorkaroundSearch(change, cases, trial, candidates, lab.work.progress).run():
        finding.caveats.append("When the job was run again, the change did not show.")


def _newest(
    plan: Plan, result: Result, finding: Finding, bad: Cell
) -> tuple[Plan, dict[Cell, Workaround]]:
    """The latest release that this Python can install, if it lies beyond the range."""
    package = finding.package
    if not has_releases(result.axes, package):
        return plan, {}
    releases = plan.index.ordinary_releases(package, plan.python(bad).version)
    last = max(map(Version, result.axes.get(package, [finding.after])))
    newest = max(releases, default=last)
    if newest <= last:
        return plan, {}
    cell = with_version(bad, package, str(newest))
    # The run's other versions were held for its own range, and need not suit this one.
    held = {f"{name}=={version}" for name, version in result.fixed.items()} - {*result.command}
    plan = plan.free(
        cell, [each for each in plan.config.extra_requirements if str(each) not in held]
    )
    return plan, {cell: Workaround(f"{package}=={newest}", "release", "")}
