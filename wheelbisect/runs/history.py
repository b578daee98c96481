"""The runs that a cache holds."""

from pathlib import Path

from wheelbisect.errors import BadInputError
from wheelbisect.runs.journal import JOURNAL, RESULT, RESULT_SO_FAR

_TIP = "To see the runs: wheelbisect report --list"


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
