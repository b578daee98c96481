"""What `report --list` prints."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from wheelbisect.errors import BadInputError
from wheelbisect.report import markup, phrases, tables, terminal
from wheelbisect.report.result import FORMAT
from wheelbisect.report.stored import read_result
from wheelbisect.report.tables import Table
from wheelbisect.runs.history import result_file


class PastRun(Struct):
    run: str
    state: str  # finished, budget, interrupted, no result or unreadable
    verdict: str | None = None
    axes: dict[str, list[str]] = {}
    pins: list[str] = []


class PastRuns(Struct):
    format: int
    runs: list[PastRun]


def make_past_runs(folders: Iterable[Path]) -> PastRuns:
    return PastRuns(FORMAT, [_describe(folder) for folder in folders])


def past_runs_terminal(past: PastRuns) -> str:
    return (terminal.render_table(_table(past)) if past.runs else "There are no runs.") + "\n"


def past_runs_markdown(past: PastRuns) -> str:
    return (markup.render_table(_table(past)) or "There are no runs.") + "\n"


def _describe(folder: Path) -> PastRun:
    if not (file := result_file(folder)):
        return PastRun(folder.name, "no result")
    try:
        result, _ = read_result(file)
    except BadInputError:
        return PastRun(folder.name, "unreadable")
    state = result.stopped or "finished"
    return PastRun(folder.name, state, result.verdict, result.axes, result.pins)


def _table(past: PastRuns) -> Table:
    rows = []
    for each in past.runs:
        spans = {
            tables.short(p): "..".join(dict.fromkeys(v[:1] + v[-1:])) for p, v in each.axes.items()
        }
        rows.append([each.run, each.state, each.verdict or "", phrases.versions(spans)])
    return Table("Runs, the latest last", ["run", "state", "verdict", "axes"], rows)
