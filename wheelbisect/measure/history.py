"""The runs that a cache holds, and the one that `--resume` goes on with."""

import hashlib
import json
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from wheelbisect import worker
from wheelbisect.config.inputs import input_files
from wheelbisect.config.settings import Config
from wheelbisect.errors import BadInputError, CannotRunError
from wheelbisect.measure.journal import (
    JOURNAL,
    METHOD,
    RESULT,
    RESULT_SO_FAR,
    SOURCES,
    Header,
    Run,
    read_header,
)
from wheelbisect.model import Question
from wheelbisect.phrases import listing
from wheelbisect.redact import anonymise
from wheelbisect.result import PIPED, Job
from wheelbisect.system.disk import write_whole
from wheelbisect.system.gpu import Gpu

_TIP = "To see the runs: wheelbisect report --list"

_AFRESH = "Leave out --resume to start afresh."
_LARGEST_DIGESTED = 2**22
_MOST_JOB_FILES = 200


def list_runs(cache_dir: Path) -> list[Path]:
    """The folders, with the one that was last written to at the end."""

    def last_written(folder: Path) -> int:
        return (result_file(folder) or folder / JOURNAL).stat().st_mtime_ns

    return sorted((file.parent for file in cache_dir.glob(f"runs/*/{JOURNAL}")), key=last_written)


def result_file(folder: Path) -> Path | None:
    for name in (RESULT, RESULT_SO_FAR):
        if (folder / name).exists():
            return folder / name
    return None


def _latest_result(cache_dir: Path) -> Path:
    for folder in reversed(list_runs(cache_dir)):
        file = result_file(folder)
        if file:
            return file
    raise BadInputError(
        f"no run in {cache_dir} has a result", "Give a result file, or that run's --cache-dir."
    )


def find_result(cache_dir: Path, given: str | None) -> Path:
    """`given` is a result file, a run's folder, or the start of a run's name."""
    if given is None:
        return _latest_result(cache_dir)
    path = Path(given).expanduser()
    if path.exists() and not path.is_dir():
        return path
    if (path / JOURNAL).exists():
        runs = [path]
    else:
        runs = [run for run in list_runs(cache_dir) if run.name.startswith(given.strip().lower())]
    if len(runs) > 1:
        raise BadInputError(f"{len(runs)} runs have a name that starts with {given!r}", _TIP)
    if not runs:
        raise BadInputError(f"there is no result file or run {given!r}", _TIP)
    file = result_file(runs[0])
    if file:
        return file
    raise BadInputError(
        f"the run {runs[0].name} has no result: it is still going, or was killed",
        "Wait for it, or run its command again with --resume.",
    )


def _figure_rules(config: Config) -> list[object]:
    figures = config.figures
    return [figures] if not figures or figures.are_cases else list(figures.rules.values())


def make_header(config: Config, gpu: Gpu | None, question: Question) -> Header:
    """A new budget, executor or output file still resumes the same run."""
    asked = question.bisect, question.axes, question.baselines, config.options.threshold
    rules = (
        *(config.options.timeout, config.options.installer, list(map(str, config.requirements))),
        *_figure_rules(config),
        *(config.compares, config.tolerance, config.base),
        *config.variables.items(),
        *sorted(question.untimed),
        *({question.find} - {"regression"}),
        *({config.options.cudnn_build} - {"full"}),
    )
    exact = [(case.name, case.workload.digest, case.arguments) for case in config.cases]
    named = [(each.name, each.command) for each in config.workloads]
    arguments = sorted({pair for case in config.cases for pair in case.arguments.items()}, key=str)
    device = (gpu.name, gpu.driver) if gpu else None
    return Header(
        format=1,
        command_key=_digest((*asked, exact, *rules, device)),
        lineage=_digest((*asked, named, arguments, *rules, bool(gpu))),
        gpu=gpu.model if gpu else "",
        workloads={each.name: each.digest for each in config.workloads},
        project=_digest((Path.cwd(), sorted(config.folders), config.options.as_of)),
        budget=config.options.budget,
        method=METHOD,
    )


def resume(cache_dir: Path, header: Header) -> Run | None:
    """None if this command has no run here, or its latest is finished."""
    headers = {}  # of this project's runs, the latest first
    for run in reversed(list_runs(cache_dir)):
        stored = read_header(run)
        if stored and stored.project in ("", header.project):
            headers[run] = stored
    same = next(
        (run for run, old in headers.items() if old.command_key == header.command_key), None
    )
    if same and not (same / RESULT).exists():
        edited = [file for file, old in _read_sources(same).items() if _of_file(file) != old]
        if edited:
            names = listing(Path(file).name for file in edited)
            raise _edited(f"{names}, which the job loaded,")
        try:
            return Run(same)
        except Timeout:
            raise CannotRunError(f"the run {same.name} is still going", _AFRESH) from None
    # What an earlier release measured would not be used, so an edit since then loses nothing.
    current = {run: old for run, old in headers.items() if old.method == METHOD}
    related = next((run for run, old in current.items() if old.lineage == header.lineage), None)
    if related and not (related / RESULT).exists():
        _refuse_if_changed(headers[related], header)
    return None


def _refuse_if_changed(old: Header, new: Header) -> None:
    if old.gpu != new.gpu:
        raise CannotRunError(
            f"cannot resume: the samples so far are from {old.gpu}, and this is {new.gpu}", _AFRESH
        )
    edited = [name for name, digest in new.workloads.items() if old.workloads[name] != digest]
    if edited:
        raise _edited(f"the workload {', '.join(edited)}")


def _edited(what: str) -> BadInputError:
    return BadInputError(
        f"cannot resume: {what} was edited since the samples so far",
        f"Undo the edit. Or else: {_AFRESH.lower()}",
    )


def note_sources(run: Run, config: Config, loaded: Collection[Path]) -> None:
    """Keeps a digest of each file that the job has read, so that `--resume` sees an edit."""
    ours = Path(worker.__file__).resolve().parent
    files = {str(file) for file in loaded if not file.is_relative_to(ours)}
    known = _read_sources(run.folder)
    files -= {*known, *(str(each.path.resolve()) for each in config.workloads)}
    digests = {file: _of_file(file) for file in files}
    new = {file: digest for file, digest in digests.items() if digest}
    if new:
        write_whole(run.folder / SOURCES, json.dumps(known | new).encode())


def describe_job(run: Run, config: Config, stdin: Path | None) -> Job:
    own = (each.path for each in config.workloads if not (each.is_built_in or each.suite))
    files = [file.resolve() for file in (*own, *files_read(run))]
    scripts = [file for file in files if file.suffix == ".py"][:_MOST_JOB_FILES]
    digests = {portable_name(file): file_digest(file) for file in scripts}
    job = Job(anonymise(str(Path.cwd())), digests, list(map(portable_name, input_files(config))))
    if stdin:
        job.stdin = PIPED if stdin.is_relative_to(run.scratch_folder) else portable_name(stdin)
    return job


def portable_name(file: Path) -> str:
    here = Path.cwd()
    return anonymise(str(file.relative_to(here) if file.is_relative_to(here) else file))


def files_read(run: Run) -> list[Path]:
    """The user's files that the job has read."""
    return list(map(Path, _read_sources(run.folder)))


def file_digest(file: Path) -> str:
    return _of_file(str(file))[:16]


def _read_sources(folder: Path) -> dict[str, str]:
    return json.loads((folder / SOURCES).read_bytes()) if (folder / SOURCES).exists() else {}


def _of_file(file: str) -> str:
    """A large one goes by its size and time. Empty if it is no file."""
    with suppress(OSError):
        status = Path(file).stat()
        if not stat.S_ISREG(status.st_mode):
            return ""
        if status.st_size > _LARGEST_DIGESTED:
            return _digest((status.st_size, status.st_mtime_ns))
        return _digest(Path(file).read_bytes())
    return ""


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
