"""The steps of `plan`, `fetch`, `grid` and `bisect`."""

import sys

from wheelbisect.cli.console import show_progress
from wheelbisect.cli.outputs import CHECK_STATUS, Outputs
from wheelbisect.cli.request import Request
from wheelbisect.doctor.machine import read_target
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import Installer, UvInstaller, VirtualenvInstaller
from wheelbisect.envs.layout import open_cache
from wheelbisect.envs.uv import Uv
from wheelbisect.errors import CannotRunError
from wheelbisect.fetch.wheelhouse import fill_wheelhouse
from wheelbisect.plan.host import Host
from wheelbisect.plan.opening import open_plan
from wheelbisect.plan.settings import Settings
from wheelbisect.plan.sources import read_sources
from wheelbisect.progress import Progress
from wheelbisect.redact import redact
from wheelbisect.report import phrases
from wheelbisect.report.fetched import fetched_markdown, fetched_terminal, make_fetched
from wheelbisect.report.preview import make_preview, preview_markdown, preview_terminal
from wheelbisect.report.result import Fetched, Preview, Result

_INTERRUPTED = 130


def run_command(name: str, request: Request) -> int:
    """Returns the exit status."""
    options, settings = request.options, request.settings
    sources = read_sources(options, settings.installer)
    command = ["wheelbisect", *map(redact, sys.argv[1:])]
    document: Preview | Fetched | Result
    host, resumes = _host(name, request), bool(options.get("resume"))
    with (
        show_progress() as progress,
        open_cache(settings.cache_dir),
        open_plan(settings, sources, host, progress, resumes) as plan,
    ):
        installer = _installer(settings, plan.uv, progress)
        cache = EnvironmentCache(settings.cache_dir, installer, plan.toolchain.python, plan.base)
        if name == "plan":
            document = make_preview(plan, cache, command)
        elif name == "fetch" and (dest := request.path("dest")):
            document = make_fetched(plan, cache, fill_wheelhouse(plan, dest, progress), command)
        else:
            from wheelbisect.cli.measuring import measure

            for check in request.machine.checks:
                if check.status == "warning":
                    progress.say(redact(f"warning: {check.message}. {check.tip}"))
            document = measure(name == "bisect", request, plan, cache, command, progress)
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
