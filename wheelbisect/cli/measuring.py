"""The steps of `grid` and `bisect`."""

from collections.abc import Sequence
from contextlib import closing

from wheelbisect.cli.request import Request
from wheelbisect.cluster.executor import SlurmExecutor
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.measure.background import look_further
from wheelbisect.measure.budget import Budget
from wheelbisect.measure.executors import Executor, LocalExecutor
from wheelbisect.measure.fixtures import Fixtures
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.plan.plan import Plan
from wheelbisect.progress import Progress
from wheelbisect.report.conclude import conclude
from wheelbisect.report.result import Result, to_json
from wheelbisect.runs.journal import Run
from wheelbisect.runs.resume import make_header, resume
from wheelbisect.search.model import Metric, Question
from wheelbisect.search.search import search


def measure(
    bisect: bool,
    request: Request,
    plan: Plan,
    cache: EnvironmentCache,
    command: Sequence[str],
    progress: Progress,
) -> Result:
    for reason in plan.toolchain.reasons:
        progress.say(reason)
    question, budget = _question(plan, bisect), Budget(request.started, plan.settings.budget)
    with (
        closing(_open_run(plan, question, bool(request.options.get("resume")), progress)) as run,
        closing(_executor(request, plan, run, progress, budget)) as executor,
    ):
        fixtures = Fixtures(plan, cache, run, progress, budget)
        sampler = ProcessSampler(plan, fixtures, run, executor, progress)
        inquiry = search(question, sampler, progress)
        budget.release_reserve()
        background = look_further(plan, inquiry, sampler, progress)
        result = conclude(plan, inquiry, background, command, request.options, request.machine)
        (run.pause if result.stopped else run.finish)(to_json(result))
    return result


def _question(plan: Plan, bisect: bool) -> Question:
    settings = plan.settings
    whole: list[Metric] = ["steady", "memory"]
    whole += [] if settings.figure_rule else ["cold"]
    return Question(
        axes=plan.axes,
        cases=[case.name for case in settings.cases],
        threshold=settings.threshold,
        baselines={a.package: str(a.baseline) for a in plan.toolchain.axes if a.baseline},
        bisect=bisect,
        has_budget=settings.budget is not None,
        times_import=any(not case.command for case in settings.cases),
        metrics={case.name: whole for case in settings.cases if case.command},
    )


def _open_run(plan: Plan, question: Question, resumes: bool, progress: Progress) -> Run:
    cache_dir, header = plan.settings.cache_dir, make_header(plan, question)
    if resumes and (run := resume(cache_dir, header)):
        progress.say(f"Resuming with {run.recorded_samples} samples from {run.folder}")
        return run
    if resumes:
        progress.say("This command has no interrupted run here, so it starts afresh.")
    run = Run.start(cache_dir, header)
    progress.say(f"Samples and logs go to {run.folder}")
    return run


def _executor(
    request: Request, plan: Plan, run: Run, progress: Progress, budget: Budget
) -> Executor:
    if slurm := plan.settings.slurm:
        return SlurmExecutor(slurm, plan.gpu, run, progress, budget.check)
    return LocalExecutor(request.machine.gpus if plan.gpu else [None], progress, budget.check)
