"""Each command as a list of steps. Little is imported until the request is found sound."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from wheelbisect.api.outputs import OutputFiles, Preview, Result
from wheelbisect.config import bundled
from wheelbisect.config.calls_files import read_sweep
from wheelbisect.config.cases import read_pick
from wheelbisect.config.inputs import input_files
from wheelbisect.config.matrix import load_matrix, override
from wheelbisect.config.option_kinds import Words
from wheelbisect.config.options import (
    CacheOptions,
    CleanOptions,
    FetchOptions,
    PruneOptions,
    ReportOptions,
    ResultOptions,
    RunOptions,
    WorkloadsOptions,
)
from wheelbisect.config.settings import Config, read_cache_dir, read_config
from wheelbisect.config.workloads import read_workload
from wheelbisect.doctor.device import NO_CARD, choose_device
from wheelbisect.doctor.preflight import Preflight, preflight
from wheelbisect.documents import (
    CacheSummary,
    Catalogue,
    Diagnosis,
    Fetched,
    ListedPreset,
    ListedWorkload,
    PastRun,
    PastRuns,
    Shapes,
)
from wheelbisect.errors import BadInputError
from wheelbisect.phrases import listing
from wheelbisect.progress import Progress
from wheelbisect.result import FORMAT, read_result
from wheelbisect.system.host import HostSystem


@dataclass(frozen=True)
class Request:
    config: Config
    words: Words  # from which it was read
    outputs: OutputFiles
    arguments: Sequence[str]  # of the command line, or what they would be
    progress: Progress
    started: float


def read_request(
    name: str, options: RunOptions, arguments: Sequence[str], progress: Progress
) -> Request:
    started, words = time.monotonic(), options.words
    merged = override(load_matrix(words["matrix"][-1]), words) if "matrix" in words else words
    config = read_config(merged, needs_axes=name != "doctor")
    outputs = OutputFiles(config.options, of_result=name in ("grid", "bisect"))
    outputs.spare(input_files(config))
    for warning in config.warnings:
        progress.say(f"warning: {warning}")
    if config.left_out:
        progress.say(config.left_out)
    if name != "fetch":  # which fills a folder for another machine
        config = choose_device(config, HostSystem())
    if config.lacks_card:
        progress.say(f"note: {NO_CARD}.")
    return Request(config, merged, outputs, arguments, progress, started)


def grid(request: Request) -> Result:
    return _run(request, bisect=False)


def bisect(request: Request) -> Result:
    return _run(request, bisect=True)


def _run(request: Request, bisect: bool) -> Result:
    machine = check_machine(request.config, request.progress)
    machine.require_success()
    from wheelbisect.api import measuring, steps
    from wheelbisect.measure.experiment import MissingPackagesError

    config, progress = request.config, request.progress
    try:
        with steps.open_workspace(config, machine, request.arguments, progress) as work:
            result = measuring.measure(work, bisect, request.started, request.outputs)
    except MissingPackagesError as error:
        progress.say(f"The job imports {listing(error.packages)}, which the lock has. Adding that.")
        words = {**request.words, "with": [*request.words.get("with", []), *error.packages]}
        config = choose_device(read_config(words), HostSystem())
        return _run(replace(request, config=config, words=words), bisect)
    request.outputs.write(result)
    measuring.require_baseline(result)
    return result


def plan(request: Request) -> Preview:
    from wheelbisect.api import steps

    machine = preflight(request.config, HostSystem())
    with steps.open_workspace(request.config, machine, request.arguments, request.progress) as work:
        preview = steps.preview(work)
    request.outputs.write(preview)
    return preview


def fetch(request: Request) -> Fetched:
    config, own = request.config, FetchOptions.of(request.config.options.words)
    if not own.dest:
        raise BadInputError("fetch needs a folder to fill", "Add --dest DIR.")
    if own.dest.exists() and not own.dest.is_dir():
        raise BadInputError(f"--dest {own.dest} is a file", "Give a folder.")
    if own.target and (config.base or any(map(config.places, config.ranges))):
        raise BadInputError(
            "--base, `system` and library folders would be read here, and not on the --target",
            "Fetch the versions alone. The run there takes from the folder only what it lacks.",
        )
    from wheelbisect.api import steps

    machine = preflight(config, HostSystem())
    with steps.open_workspace(
        config, machine, request.arguments, request.progress, own.target
    ) as work:
        fetched = steps.fetch(work, own.dest)
    request.outputs.write(fetched)
    return fetched


def doctor(request: Request) -> Diagnosis:
    from wheelbisect.doctor.diagnosis import examine

    diagnosis = examine(request.config, check_machine(request.config, request.progress))
    request.outputs.write(diagnosis)
    return diagnosis


def check_machine(config: Config, progress: Progress) -> Preflight:
    """The one that would take the samples."""
    if not config.slurm:
        return preflight(config, HostSystem())
    from wheelbisect.measure.executors.slurm import probe_node

    return probe_node(config, progress)


def report(options: ReportOptions) -> Result | PastRuns:
    from wheelbisect.measure.history import list_runs, result_file

    if len(options.asked) > 1:
        raise BadInputError("report takes one run, or --list, or --schema", "Give only one.")
    if not options.list:
        return load(next(iter(options.run), None), options)
    outputs, folders = OutputFiles(options), list_runs(read_cache_dir(options))
    past = PastRuns(FORMAT, [_past_run(folder.name, result_file(folder)) for folder in folders])
    outputs.write(past)
    return past


def load(run: str | None, options: ResultOptions) -> Result:
    from wheelbisect.measure.history import find_result

    options.parse_all()
    outputs = OutputFiles(options, of_result=True)
    file = find_result(read_cache_dir(options), run)
    outputs.spare_result(file)
    result = Result.read(file)
    outputs.spare(result.job.paths() if result.job else [])
    outputs.write(result)
    return result


def _past_run(name: str, file: Path | None) -> PastRun:
    if not file:
        return PastRun(name, "no result")
    try:
        result, _ = read_result(file)
    except BadInputError:
        return PastRun(name, "unreadable")
    return PastRun(name, result.stopped or "finished", result.verdict, result.axes, result.pins)


def workloads(options: WorkloadsOptions) -> Catalogue | Shapes:
    if options.name:
        return _shapes(options)
    outputs, catalogue = OutputFiles(options), Catalogue(FORMAT, {}, {})
    for name, path in bundled.workloads().items():
        workload = read_workload(name, path)
        parameters: set[str] = set()
        for case in workload.cases.values():
            parameters.update(case)
        catalogue.workloads[name] = ListedWorkload(
            workload.summary,
            list(workload.cases),
            sorted(parameters - {"device"}),
            [str(requirement) for requirement in workload.requirements],
        )
    sweep = read_sweep()
    needs = list(map(str, sweep.requirements))
    catalogue.workloads[sweep.name] = ListedWorkload(sweep.summary, list(sweep.cases), [], needs)
    for name, path in bundled.presets().items():
        comment = takewhile(lambda line: line.startswith("#"), path.read_text().splitlines())
        summary = " ".join(line.lstrip("# ") for line in comment)
        catalogue.presets[name] = ListedPreset(summary, dict(load_matrix(name)))
    outputs.write(catalogue)
    return catalogue


def _shapes(options: WorkloadsOptions) -> Shapes:
    if len(options.name) > 1:
        raise BadInputError("workloads takes one name", "Give only one.")
    outputs, (workload, names) = OutputFiles(options), read_pick(options.name[0])
    outputs.spare([workload.path])
    shapes = Shapes(FORMAT, workload.name, {})
    for name in names:
        case = f"{workload.name}:{name}" if workload.is_built_in else name
        for line, call in workload.calls.get(name, {}).items():
            shapes.cases[f"{case}:{line}"] = str(call)
        if not workload.calls:
            shapes.cases[name] = workload.descriptions.get(name, "")
    outputs.write(shapes)
    return shapes


def info(options: CacheOptions) -> CacheSummary:
    from wheelbisect.storage import CacheContents, summarise

    outputs = OutputFiles(options)
    summary = summarise(CacheContents(read_cache_dir(options)))
    outputs.write(summary)
    return summary


def prune(options: PruneOptions) -> CacheSummary:
    if options.older_than is None and options.max_size is None:
        raise BadInputError("prune needs a limit", "Add --older-than 30d or --max-size 20GiB.")
    return _free_space(options, options.older_than, options.max_size)


def clean(options: CleanOptions) -> CacheSummary:
    return _free_space(options, None, None, everything=True)


def _free_space(
    options: CleanOptions, age: float | None, size: int | None, everything: bool = False
) -> CacheSummary:
    from wheelbisect.storage import CacheContents, Pruner, summarise

    contents, outputs = CacheContents(read_cache_dir(options)), OutputFiles(options)
    pruner = Pruner(contents, options.results)
    if contents.holds_anything():
        excess = 0 if size is None else summarise(contents).total_bytes - size
        pruner.prune(age, math.inf if everything else excess)
    summary = summarise(contents)
    summary.freed_bytes = max(pruner.freed, 0)
    summary.removed, summary.skipped = dict(+pruner.removed), dict(+pruner.in_use)
    if size is not None and summary.total_bytes > size:
        summary.warnings.append("The rest is in use, or is results, which go only with --results.")
    outputs.write(summary)
    return summary
