"""The steps of `plan`, `fetch`, `grid` and `bisect`."""

import hashlib
import sys
from contextlib import closing

from wheelbisect.cli.console import show_progress
from wheelbisect.cli.outputs import CHECK_STATUS, Outputs
from wheelbisect.cli.request import Request
from wheelbisect.doctor.machine import read_target
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import Installer, UvInstaller, VirtualenvInstaller
from wheelbisect.envs.uv import Uv
from wheelbisect.errors import CannotRunError
from wheelbisect.fetch.wheelhouse import fill_wheelhouse
from wheelbisect.measure.background import look_further
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.plan.host import Host
from wheelbisect.plan.opening import open_plan
from wheelbisect.plan.plan import Plan
from wheelbisect.plan.settings import Settings
from wheelbisect.plan.sources import read_sources
from wheelbisect.progress import Progress
from wheelbisect.redact import redact
from wheelbisect.report import phrases
from wheelbisect.report.conclude import conclude
from wheelbisect.report.fetched import fetched_markdown, fetched_terminal, make_fetched
from wheelbisect.report.preview import make_preview, preview_markdown, preview_terminal
from wheelbisect.report.result import Fetched, Preview, Result, to_json
from wheelbisect.runs.journal import Run
from wheelbisect.search.model import Metric, Question
from wheelbisect.search.search import search

_INTERRUPTED = 130


def run_command(name: str, request: Request) -> int:
    """Returns the exit status."""
    options, settings = request.options, request.settings
    sources = read_sources(options, settings.installer)
    command = ["wheelbisect", *map(redact, sys.argv[1:])]
    document: Preview | Fetched | Result
    host = _host(name, request)
    with show_progress() as progress, open_plan(settings, sources, host, progress) as plan:
        installer = _installer(settings, plan.uv, progress)
        cache = EnvironmentCache(settings.cache_dir, installer, plan.toolchain.python, plan.base)
        if name == "plan":
            document = make_preview(plan, cache, command)
        elif name == "fetch" and (dest := request.path("dest")):
            document = make_fetched(plan, cache, fill_wheelhouse(plan, dest, progress), command)
        else:
            for check in request.machine.checks:
                if check.status == "warning":
                    progress.say(redact(f"warning: {check.message}. {check.tip}"))
            question = _question(plan, bisect=name == "bisect")
            with closing(_open_run(plan, question, bool(options.get("resume")), progress)) as run:
                sampler = ProcessSampler(plan, cache, run, progress, request.started)
                inquiry = search(question, sampler, progress)
                background = look_further(plan, inquiry, sampler, progress)
                document = conclude(plan, inquiry, background, command, options)
                (run.pause if document.stopped else run.finish)(to_json(document))
    return _deliver(document, request.outputs, check=bool(options.get("check")))


def _host(name: str, request: Request) -> Host:
    on_gpu = request.settings.gpu is not None
    if name == "fetch" and (target := request.path("target")):
        return read_target(target, on_gpu)
    return Host(request.machine.gpu if on_gpu else None)


def _installer(settings: Settings, uv: Uv, progress: Progress) -> Installer:
    if settings.installer == "uv":
        return UvInstaller(uv, progress)
    return VirtualenvInstaller(uv.sources, settings.cache_dir, progress)


def _question(plan: Plan, bisect: bool) -> Question:
    whole: list[Metric] = ["steady", "memory"]
    whole += [] if plan.settings.figure_rule else ["cold"]
    return Question(
        axes=plan.axes,
        cases=[case.name for case in plan.settings.cases],
        threshold=plan.settings.threshold,
        baselines={a.package: str(a.baseline) for a in plan.toolchain.axes if a.baseline},
        bisect=bisect,
        has_budget=plan.settings.budget is not None,
        metrics={case.name: whole for case in plan.settings.cases if case.command},
    )


def _open_run(plan: Plan, question: Question, resume: bool, progress: Progress) -> Run:
    settings, gpu = plan.settings, plan.gpu
    # All that the samples depend on. A new budget or output file still resumes the same run.
    identity = (
        *(question.bisect, question.axes, question.baselines, question.threshold),
        [(case.name, case.workload.digest, case.arguments) for case in settings.cases],
        *(settings.timeout, settings.installer, list(map(str, settings.requirements))),
        *(settings.figure_rule, settings.compares, settings.tolerance, settings.base),
        gpu and (gpu.name, gpu.driver),
    )
    key = hashlib.sha256(repr(identity).encode()).hexdigest()
    for reason in plan.toolchain.reasons:
        progress.say(reason)
    if resume and (run := Run.resume(settings.cache_dir, key)):
        progress.say(f"Resuming with {run.recorded_samples} samples from {run.folder}")
        return run
    if resume:
        progress.say("This command has no interrupted run here, so it starts afresh.")
    run = Run.start(settings.cache_dir, key)
    progress.say(f"Samples and logs go to {run.folder}")
    return run


def _deliver(document: Preview | Fetched | Result, outputs: Outputs, check: bool) -> int:
    if isinstance(document, Fetched):
        outputs.write(document, fetched_terminal, fetched_markdown)
        return 0
    if isinstance(document, Preview):
        outputs.write(document, preview_terminal, preview_markdown)
        return 0
    outputs.write_result(document)
    if document.stopped == "interrupted":
        return _INTERRUPTED
    if not any(cell.standing == "baseline" for cell in document.cells):
        raise _nothing_measured(document)
    return CHECK_STATUS[document.verdict] if check else 0


def _nothing_measured(result: Result) -> CannotRunError:
    tried = [cell for cell in result.cells if cell.status != "ok"]
    if not tried:
        return CannotRunError(
            "the budget ran out before anything was measured",
            "Run it again with --resume and a larger --budget.",
        )
    cell = next((cell for cell in tried if cell.versions == result.baseline), tried[0])
    tip = "Mend that, or choose another range or --baseline."
    if "ModuleNotFoundError" in cell.detail:
        tip = (
            "Name the job's packages with --with or --with-requirements, or give a venv as --base."
        )
    if cell.status == "wrong-library":
        tip = "Take that file out of LD_PRELOAD, or whatever else loads it, and run again."
    return CannotRunError(
        f"nothing could be compared: {phrases.versions(cell.versions)} is {cell.status}:"
        f" {cell.detail}",
        tip,
    )
