"""The runs that a cache holds, and the one that `--resume` goes on with."""

import hashlib
from pathlib import Path

from filelock import Timeout

from wheelbisect.config.settings import Config
from wheelbisect.errors import BadInputError, CannotRunError
from wheelbisect.measure.journal import JOURNAL, RESULT, RESULT_SO_FAR, Header, Run, read_header
from wheelbisect.model import Question
from wheelbisect.system.gpu import Gpu

_TIP = "To see the runs: wheelbisect report --list"

_AFRESH = "Leave out --resume to start afresh."


def list_runs(cache_dir: Path) -> list[Path]:
    """The folders, with the one that was last written to at the end."""

    def last_written(folder: Path) -> int:
        return (result_file(folder) or folder / JOURNAL).stat().st_mtime_ns

    return sorted((file.parent for file in cache_dir.glob(f"runs/*/{JOURNAL}")), key=last_written)


def result_file(folder: Path) -> Path | None:
    return next(
        (file for name in (RESULT, RESULT_SO_FAR) if (file := folder / name).exists()), None
    )


def find_result(cache_dir: Path, given: str | None) -> Path:
    """`given` is a result file, a run's folder, or the start of a run's name."""
    if given is None:
        if found := [file for folder in list_runs(cache_dir) if (file := result_file(folder))]:
            return found[-1]
        raise BadInputError(
            f"no run in {cache_dir} has a result", "Give a result file, or that run's --cache-dir."
        )
    path = Path(given).expanduser()
    if path.exists() and not path.is_dir():
        return path
    named = [run for run in list_runs(cache_dir) if run.name.startswith(given.strip().lower())]
    if len(runs := [path] if (path / JOURNAL).exists() else named) > 1:
        raise BadInputError(f"{len(runs)} runs have a name that starts with {given!r}", _TIP)
    if not runs:
        raise BadInputError(f"there is no result file or run {given!r}", _TIP)
    if file := result_file(runs[0]):
        return file
    raise BadInputError(
        f"the run {runs[0].name} has no result: it is still going, or was killed",
        "Wait for it, or run its command again with --resume.",
    )


def make_header(config: Config, gpu: Gpu | None, question: Question) -> Header:
    """A new budget, executor or output file still resumes the same run."""
    asked = question.bisect, question.axes, question.baselines, question.threshold
    rules = (
        *(config.options.timeout, config.options.installer, list(map(str, config.requirements))),
        *(config.figure_rule, config.compares, config.tolerance, config.base),
    )
    exact = [(case.name, case.workload.digest, case.arguments) for case in config.cases]
    named = [(each.name, each.command) for each in config.workloads]
    arguments = sorted({pair for case in config.cases for pair in case.arguments.items()}, key=str)
    return Header(
        format=1,
        command_key=_digest((*asked, exact, *rules, gpu and (gpu.name, gpu.driver))),
        lineage=_digest((*asked, named, arguments, *rules, bool(gpu))),
        gpu=gpu.model if gpu else "",
        workloads={each.name: each.digest for each in config.workloads},
    )


def resume(cache_dir: Path, header: Header) -> Run | None:
    """None if this command has no run here, or its latest is finished."""
    headers = {run: old for run in reversed(list_runs(cache_dir)) if (old := read_header(run))}
    same = next(
        (run for run, old in headers.items() if old.command_key == header.command_key), None
    )
    if same and not (same / RESULT).exists():
        try:
            return Run(same)
        except Timeout:
            raise CannotRunError(f"the run {same.name} is still going", _AFRESH) from None
    kin = next((run for run, old in headers.items() if old.lineage == header.lineage), None)
    if kin and not (kin / RESULT).exists():
        _refuse_if_changed(headers[kin], header)
    return None


def _refuse_if_changed(old: Header, new: Header) -> None:
    if old.gpu != new.gpu:
        raise CannotRunError(
            f"cannot resume: the samples so far are from {old.gpu}, and this is {new.gpu}", _AFRESH
        )
    if edited := [name for name, digest in new.workloads.items() if old.workloads[name] != digest]:
        raise BadInputError(
            f"cannot resume: the workload {', '.join(edited)} was edited since the samples so far",
            f"Undo the edit. Or else: {_AFRESH.lower()}",
        )


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
