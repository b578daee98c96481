"""`grid` and `bisect`: options -> Experiment -> (Request -> Round)* -> Evidence -> Result."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from msgspec import structs

from wheelbisect import phrases
from wheelbisect.analysis.advice import advise_settings
from wheelbisect.analysis.conclude import Conditions, conclude, reported_cells
from wheelbisect.analysis.states import advise_presence
from wheelbisect.api.outputs import IncompleteRunError, OutputFiles, Result
from wheelbisect.api.steps import Workspace, choose_executor, describe_setup, list_suites
from wheelbisect.errors import BadInputError
from wheelbisect.explanation.follow_up import follow_up_on
from wheelbisect.measure.builder import CellBuilder
from wheelbisect.measure.experiment import Experiment, MissingPackagesError, VoidSamplesError
from wheelbisect.measure.history import describe_job, files_read, make_header, resume
from wheelbisect.measure.job_files import JobFiles
from wheelbisect.measure.journal import Run
from wheelbisect.measure.sampler import Budget, ProcessSampler
from wheelbisect.measure.standard_input import Pipe, find_input
from wheelbisect.measure.vetting import VettingSampler
from wheelbisect.measure.workers.outcomes import lacks_module
from wheelbisect.model import FAILURES, OutOfTimeError, Round
from wheelbisect.packages.advice import advise_project
from wheelbisect.packages.index.stored import stored_words
from wheelbisect.packages.installs import make_holds, make_installs, skip_version_check
from wheelbisect.packages.reproduce import reproducing_command
from wheelbisect.packages.state_plan import StatePlan
from wheelbisect.policy import Policy
from wheelbisect.progress import Progress
from wheelbisect.redact import redact
from wheelbisect.result import Install
from wheelbisect.search.search import Outcome, search_range
from wheelbisect.search.states import StateSearch, search_states


def measure(work: Workspace, bisect: bool, started: float, outputs: OutputFiles) -> Result:
    plan, progress, config = work.plan, work.progress, work.plan.config
    if not bisect:
        plan.require_few_cells()
    for check in work.machine.checks:
        if check.status == "warning":
            progress.say(redact(f"warning: {check.message}. {check.tip}"))
    for reason in plan.reasons:
        progress.say(redact(reason))
    files = JobFiles(
        config.folders, config.cache_dir, [(w.name, w.command) for w in config.workloads]
    )
    experiment = Experiment(plan, bisect, find_input(), frozenset(files.hidden))
    if experiment.input.file:
        outputs.spare([experiment.input.file])
    budget = Budget(started, config.options.budget)
    with (
        _dropping_a_false_start(_open_run(experiment, progress)) as run,
        closing(choose_executor(work, run, budget)) as executor,
    ):

        def open_sampler(each: Experiment) -> ProcessSampler:
            builder = CellBuilder(
                each.plan, work.cache, run, progress, budget.check, each.hidden, each.input
            )
            return ProcessSampler(each.plan, builder, run, executor, progress)

        if any(each.suite for each in config.workloads):
            with suppress(OutOfTimeError):  # the search then ends at once, with a result
                lister = open_sampler(Experiment(plan, bisect))
                experiment = replace(
                    experiment, plan=list_suites(plan, lister, plan.ends, progress)
                )
        pipe = Pipe(run.scratch_folder / "input", config.options.timeout, budget.check)
        vetting = VettingSampler(open_sampler, files, pipe, run, progress)
        experiment, outcome, states = _search(experiment, vetting, run, progress)
        budget.release_reserve()
        result = _make_result(work, experiment, outcome, states, vetting, run)
        if result.stopped:
            run.pause(result.to_json())
        else:
            run.finish(result.to_json())
        try:
            outputs.spare(files_read(run))
        except BadInputError as error:
            tip = "The result is kept. Write it to another file with wheelbisect report."
            raise IncompleteRunError(str(error), tip, result) from None
    return result


@contextmanager
def _dropping_a_false_start(run: Run) -> Iterator[Run]:
    is_new = not (run.recorded.usable or run.recorded.outdated)
    try:
        with closing(run):
            yield run
    except MissingPackagesError:
        if is_new:
            shutil.rmtree(run.folder)
        raise


def _open_run(experiment: Experiment, progress: Progress) -> Run:
    config = experiment.plan.config
    header = make_header(config, experiment.plan.gpu, experiment.question)
    run = resume(config.cache_dir, header) if config.options.resume else None
    if run and run.recorded.usable:
        progress.say(f"Resuming with {run.recorded.usable} samples from {run.folder}")
    elif run and run.recorded.outdated:
        progress.say(
            f"An earlier release took the samples in {run.folder}, in another way. They stay in its"
            " journal, but none is used: all is measured again."
        )
    else:
        if config.options.resume and not run:
            progress.say("This command has no interrupted run here, so it starts afresh.")
        run = run or Run.start(config.cache_dir, header)
        progress.say(f"Samples and logs go to {run.folder}")
    return run


def _search(
    experiment: Experiment, vetting: VettingSampler, run: Run, progress: Progress
) -> tuple[Experiment, Outcome, StateSearch | None]:
    """Returns the experiment that the answer is of."""
    policy = Policy(threshold=experiment.plan.config.options.threshold)
    if run.first_budget:  # a later budget must not change what a resumed run asks for
        policy = replace(policy, cheap_seconds=min(policy.cheap_seconds, run.first_budget / 2))
    while True:
        vetting.begin(experiment)
        try:
            if isinstance(experiment.plan, StatePlan):
                return _search_states(experiment, experiment.plan, policy, vetting, progress)
            return experiment, search_range(experiment.question, policy, vetting, progress), None
        except VoidSamplesError as void:
            plan = void.experiment.plan
            if isinstance(experiment.plan, StatePlan):  # whose own may be narrowed by now
                plan = experiment.plan.with_config(plan.config)
            experiment = replace(void.experiment, plan=plan)
            run.reload()  # the rounds that still hold are handed out again


def _search_states(
    experiment: Experiment,
    plan: StatePlan,
    policy: Policy,
    vetting: VettingSampler,
    progress: Progress,
) -> tuple[Experiment, Outcome, StateSearch]:
    narrowed: dict[tuple[str, ...], Experiment] = {}  # by its axes

    def narrow(
        along: Mapping[str, Collection[str]],
    ) -> tuple[Mapping[str, Sequence[str]], VettingSampler]:
        vetting.begin(replace(experiment, plan=plan.narrowed(along)))
        narrowed[tuple(along)] = vetting.experiment
        return vetting.experiment.plan.axes, vetting

    good, bad = plan.config.contents.states
    if not plan.changes.versions and good.unselected != bad.unselected:
        # The job may yet try to import what differs.
        with suppress(OutOfTimeError):
            vetting.take([Round({(): experiment.question.cases}, "check", alone=True)])
    states = search_states(experiment.question, policy, plan.changes, vetting, narrow, progress)
    if states.outcome.evidence is not states.mixes:
        experiment = narrowed[tuple(states.outcome.evidence.question.axes)]
    return experiment, states.outcome, states


def _make_result(
    work: Workspace,
    experiment: Experiment,
    outcome: Outcome,
    states: StateSearch | None,
    vetting: VettingSampler,
    run: Run,
) -> Result:
    plan, config = experiment.plan, experiment.plan.config
    follow_up = follow_up_on(config, outcome, vetting.sampler, work.progress)
    baseline = outcome.evidence.baseline
    inventory = plan.inventory([baseline, *reported_cells(outcome, states)])
    conditions = Conditions(
        setup=describe_setup(plan, work.setup.command),
        machine=work.machine.summarise(on_gpu=bool(plan.gpu)),
        precautions=vetting.precautions,
        visible_gpus=len(plan.gpu.visible) if plan.gpu else 0,
        metric_pattern=next(iter(config.options.metric), None),
        reported=vetting.sampler.reported.known,
        unclear=vetting.sampler.reported.unclear,
        wants_cpu_reference=config.options.cpu_reference,
        state_names=tuple(each.name for each in config.contents.states),
        recorded={c.name: c.workload.recorded for c in config.cases if c.workload.recorded},
    )
    found = conclude(outcome, follow_up, inventory, conditions, states)

    # What to do about it takes the plan, which the analysis may not ask.
    found = structs.replace(found, holds=make_holds(found, plan))
    installs: list[Install] = []
    if config.contents.project:
        has_torch = "torch" in inventory.installed[baseline]
        installs += advise_project(found, config.contents.project, has_torch)
    if not (config.contents.project and config.contents.project.uses_uv):
        installs += make_installs(found, plan)
    skip_version_check(installs, found, plan)
    installs += advise_settings(found)
    if states:
        installs += advise_presence(found, states.changes)
    reproduce = reproducing_command(plan, found)
    if experiment.why_serial:
        reproduce.insert(2, "--serial")
    whole = structs.replace(
        found,
        caveats=[*filter(None, [config.left_out]), *plan.caveats, *found.caveats],
        installs=installs,
        reproduce=reproduce,
        job=describe_job(run, config, experiment.input.file),
        indexes=stored_words(plan.index.shared, plan.index.sources.locations),
    )
    return Result(*structs.astuple(whole))


def require_baseline(result: Result) -> None:
    is_measured = any(cell.judgement == "baseline" for cell in result.cells)
    if result.stopped == "interrupted" or is_measured or not result.axes:
        return
    tried = [cell for cell in result.cells if cell.status != "ok"]
    if not tried:
        tip = "Run it again with --resume and a larger --budget."
        raise IncompleteRunError("the budget ran out before anything was measured", tip, result)
    cell = next((cell for cell in tried if cell.versions == result.baseline), tried[0])
    if cell.status == "wrong-library":
        tip = "Take that file out of LD_PRELOAD, or whatever else loads it, and run again."
    elif lacks_module(cell.detail):
        tip = (
            "Name the job's packages with --with or --with-requirements, or give a venv as --base."
        )
    elif result.states:
        tip = "The job must run in the good state. Fix that, or choose another --good."
    else:
        tip = "Fix that, or choose another range or --baseline."
        if cell.status in FAILURES:
            tip += " To look for a release that fixes it, add --find fix."
    cause = f"{phrases.cell(result, cell.versions)} is {cell.status}: {cell.detail}"
    raise IncompleteRunError(f"nothing could be compared: {cause}", tip, result)
