"""Keeps what a failed process printed: much of it in a log, and the end for the report."""

from collections.abc import Mapping
from pathlib import Path

from wheelbisect.disk import require_room_after_failure
from wheelbisect.measure.process import Transcript
from wheelbisect.redact import redact
from wheelbisect.search.model import CaseResult, Cell

_LOGGED_CHARACTERS = 64 * 1024
_LARGEST_LOG = 16 * 1024 * 1024
_LAST_LINES, _LONGEST_LINE = 12, 200


def log_name(versions: Mapping[str, str]) -> str:
    return f"logs/{'-'.join(versions.values())[:200]}.log"


def keep_log(
    folder: Path, cell: Cell, transcript: Transcript, results: Mapping[str, CaseResult]
) -> None:
    failed = {name: r for name, r in results.items() if r.status not in ("ok", "skipped")}
    if not failed:
        return
    text = redact(transcript.text[-2 * _LOGGED_CHARACTERS :])[-_LOGGED_CHARACTERS:]
    require_room_after_failure(folder, text)
    for result in failed.values():
        result.last_lines = [line[:_LONGEST_LINE] for line in text.splitlines()[-_LAST_LINES:]]
    log = folder / log_name(dict(cell))
    log.parent.mkdir(exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        if file.tell() < _LARGEST_LOG:
            file.write(f"--- {next(iter(failed))}\n{text}\n")
