"""A run's folder and its journal, in which each sample is written as it ends.

The search is deterministic given its samples. A resumed run therefore starts from the beginning,
and is handed recorded samples for as long as it asks for the same ones.
"""

import os
import shutil
import tempfile
import time
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from wheelbisect.search.model import Cell, Sample

JOURNAL = "journal.jsonl"
RESULT = "result.json"
RESULT_SO_FAR = "result-so-far.json"  # of a run that was stopped, and can go on


class Slot(msgspec.Struct, frozen=True):
    """One request for a sample."""

    block: int
    cell: Cell
    environment: str
    cases: tuple[str, ...]
    cold: bool
    cpu_reference: bool = False


class _Header(msgspec.Struct):
    format: int
    command_key: str


class _Entry(msgspec.Struct):
    slot: Slot
    sample: Sample


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = FileLock(folder / "lock")
        self._lock.acquire(blocking=False)
        self._recorded = _read_entries(folder / JOURNAL)

    @classmethod
    def start(cls, cache_dir: Path, command_key: str) -> "Run":
        runs = cache_dir / "runs"
        runs.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=runs, prefix=time.strftime("%Y%m%d-%H%M%S-")))
        run = cls(folder)
        run._append(_Header(1, command_key))
        return run

    @classmethod
    def resume(cls, cache_dir: Path, command_key: str) -> "Run | None":
        """The latest run of this command, unless it is finished or still going."""
        header = msgspec.json.encode(_Header(1, command_key))
        journals = sorted(cache_dir.glob(f"runs/*/{JOURNAL}"), key=lambda p: p.stat().st_mtime_ns)
        for journal in reversed(journals):
            with journal.open("rb") as file:
                if file.readline().strip() != header:
                    continue
            try:
                return None if (journal.parent / RESULT).exists() else cls(journal.parent)
            except Timeout:
                return None
        return None

    @property
    def recorded_samples(self) -> int:
        return len(self._recorded)

    @property
    def values_folder(self) -> Path:
        return self.folder / "values"

    def jit_folder(self, environment: str) -> Path:
        return self.folder / "jit" / environment

    def recall(self, slot: Slot) -> Sample | None:
        return self._recorded.get(slot)

    def record(self, slot: Slot, sample: Sample) -> None:
        self._append(_Entry(slot, sample))

    def finish(self, result: str) -> None:
        self._write(RESULT, result)
        (self.folder / RESULT_SO_FAR).unlink(missing_ok=True)
        for folder in (self.folder / "jit", self.values_folder):
            shutil.rmtree(folder, ignore_errors=True)

    def pause(self, result: str) -> None:
        self._write(RESULT_SO_FAR, result)

    def close(self) -> None:
        self._lock.release()

    def _write(self, name: str, text: str) -> None:
        partial = self.folder / f"{name}.partial"
        partial.write_text(text, encoding="utf-8")
        partial.replace(self.folder / name)

    def _append(self, line: msgspec.Struct) -> None:
        with (self.folder / JOURNAL).open("ab") as journal:
            journal.write(msgspec.json.encode(line) + b"\n")
            journal.flush()
            os.fsync(journal.fileno())


def _read_entries(journal: Path) -> dict[Slot, Sample]:
    if not journal.exists():
        return {}
    whole, newline, _ = journal.read_bytes().rpartition(b"\n")
    os.truncate(journal, len(whole + newline))  # drops a line torn by a kill
    entries = {}
    for line in whole.splitlines()[1:]:
        try:
            entry = msgspec.json.decode(line, type=_Entry)
        except msgspec.DecodeError:
            continue  # that sample is taken again
        entries[entry.slot] = entry.sample
    return entries
