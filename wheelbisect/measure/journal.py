"""A run's folder and its journal, in which each round is written as it ends.

The search is deterministic given its samples. A resumed run therefore starts from the beginning,
and is handed recorded samples for as long as it asks for the same ones.
"""

import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from wheelbisect.model import Cell, Sample
from wheelbisect.system.disk import write_whole

JOURNAL = "journal.jsonl"
RESULT = "result.json"
RESULT_SO_FAR = "result-so-far.json"  # of a run that was stopped, and can go on
ENVIRONMENTS = "environments"  # those that `cache prune` must leave while the run lives
JOBS = "jobs"  # Slurm's files, and the rounds that its jobs have finished
SCRATCH = "scratch"
SOURCES = "sources.json"  # a digest of each of the user's files that the job loaded
OWN_FILES = (
    *(JOURNAL, RESULT, RESULT_SO_FAR, ENVIRONMENTS, JOBS, SCRATCH, SOURCES),
    *("jit", "values", "logs"),
)
# Goes up when earlier samples can no longer be trusted. Those of 1 may have shared a file or a
# port, and a command's output was not kept.
METHOD = 2
_LOCK_SECONDS = 2  # `cache` takes the lock for a moment, to see whether the run lives


class Slot(msgspec.Struct, frozen=True):
    """One request for a sample."""

    block: int  # the round's number
    cell: Cell
    environment: str
    cases: tuple[str, ...]
    cold: bool
    cpu_reference: bool = False
    independent: bool = True
    size: int = 0  # of its round
    purpose: str = ""
    alone: bool = False
    method: int = 1
    calls: str = ""  # a digest of the lines of calls files, where only some were asked for


class Entry(msgspec.Struct):
    slot: Slot
    sample: Sample
    device: str = ""


class RecordedRounds:
    """Each is handed out once, and only as a whole."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        rounds: dict[tuple[bool, int], dict[Cell, Entry]] = defaultdict(dict)
        for entry in entries:
            rounds[entry.slot.cpu_reference, entry.slot.block][entry.slot.cell] = entry
        self.last = max((number for _, number in rounds), default=0)
        self.usable = 0  # samples
        self.outdated = 0
        self._by_request: dict[frozenset[Slot], list[dict[Cell, Sample]]] = defaultdict(list)
        for found in rounds.values():
            slots = [entry.slot for entry in found.values()]
            if slots[0].method < METHOD:
                self.outdated += len(slots)
            elif len(slots) == slots[0].size:
                self.usable += len(slots)
                self._by_request[_request(slots)].append({c: e.sample for c, e in found.items()})

    def claim(self, slots: Iterable[Slot]) -> dict[Cell, Sample] | None:
        """The oldest that answers this request."""
        fitting = self._by_request.get(_request(slots))
        return fitting.pop(0) if fitting else None

    def number(self, slots: Iterable[Slot]) -> dict[Cell, Slot]:
        """For a new round."""
        self.last += 1
        return {slot.cell: replace(slot, block=self.last, method=METHOD) for slot in slots}


def _request(slots: Iterable[Slot]) -> frozenset[Slot]:
    return frozenset(replace(slot, block=0, method=METHOD) for slot in slots)


class Header(msgspec.Struct):
    format: int
    command_key: str  # of all that the samples depend on
    lineage: str = ""  # the same, without what follows
    gpu: str = ""
    workloads: dict[str, str] = {}  # each one's digest
    project: str = ""  # a digest of the job's folders; empty in a run whose samples took no turns
    budget: float | None = None  # with which the run began
    method: int = 1


class Run:
    def __init__(self, folder: Path) -> None:
        """Raises filelock's `Timeout` if the run is still going."""
        self.folder = folder
        self._lock, self._writing = run_lock(folder), threading.Lock()
        self._lock.acquire(_LOCK_SECONDS)
        self.reload()
        self.scratch_folder.mkdir(exist_ok=True)

    @classmethod
    def start(cls, cache_dir: Path, header: Header) -> "Run":
        runs = cache_dir / "runs"
        runs.mkdir(parents=True, exist_ok=True)
        run = cls(Path(tempfile.mkdtemp(dir=runs, prefix=time.strftime("%Y%m%d-%H%M%S-"))))
        run._write(JOURNAL, msgspec.json.encode(header).decode() + "\n")
        return run

    @property
    def first_budget(self) -> float | None:
        header = read_header(self.folder)
        return header.budget if header else None

    @property
    def values_folder(self) -> Path:
        return self.folder / "values"

    @property
    def scratch_folder(self) -> Path:
        return self.folder / SCRATCH

    def jit_folder(self, environment: str) -> Path:
        return self.folder / "jit" / environment

    def use_environments(self, keys: Iterable[str]) -> None:
        with (self.folder / ENVIRONMENTS).open("a") as file:
            file.write("".join(f"\n{key}\n" for key in keys))

    def append(self, entries: Iterable[Entry]) -> None:
        with self._writing, (self.folder / JOURNAL).open("ab") as journal:
            journal.write(msgspec.json.Encoder().encode_lines(entries))
            journal.flush()
            os.fsync(journal.fileno())

    def reload(self) -> None:
        """Takes in the rounds that jobs finished while nobody was waiting for them."""
        entries = list(self._read_entries())
        for file in self.folder.glob(f"{JOBS}/block-*.jsonl"):
            left = [e for e in self._decode(file.read_bytes().splitlines()) if e not in entries]
            self.append(left)
            entries += left
            file.unlink()
        self.recorded = RecordedRounds(entries)

    def finish(self, result: str) -> None:
        self._write(RESULT, result)
        (self.folder / RESULT_SO_FAR).unlink(missing_ok=True)
        for folder in (self.folder / "jit", self.values_folder):
            shutil.rmtree(folder, ignore_errors=True)

    def pause(self, result: str) -> None:
        self._write(RESULT_SO_FAR, result)

    def close(self) -> None:
        shutil.rmtree(self.scratch_folder, ignore_errors=True)
        self._lock.release()

    def _write(self, name: str, text: str) -> None:
        write_whole(self.folder / name, text.encode())

    def _read_entries(self) -> Iterator[Entry]:
        journal = self.folder / JOURNAL
        if not journal.exists():
            return
        whole, newline, _ = journal.read_bytes().rpartition(b"\n")
        os.truncate(journal, len(whole + newline))  # drops a line torn by a kill
        yield from self._decode(whole.splitlines()[1:])

    def _decode(self, lines: Iterable[bytes]) -> Iterator[Entry]:
        for line in lines:
            with suppress(msgspec.DecodeError):  # that sample is taken again
                entry = msgspec.json.decode(line, type=Entry)
                values = filter(None, (result.value for result in entry.sample.cases.values()))
                if all((self.values_folder / value).exists() for value in values):
                    yield entry


def left_round(folder: Path, number: int) -> Path:
    return folder / JOBS / f"block-{number}.jsonl"


def leave_round(folder: Path, number: int, entries: Iterable[Entry]) -> None:
    write_whole(left_round(folder, number), msgspec.json.Encoder().encode_lines(entries))


def run_lock(folder: Path) -> FileLock:
    return FileLock(folder / "lock", thread_local=False)


def read_header(folder: Path) -> Header | None:
    with suppress(OSError, msgspec.DecodeError), (folder / JOURNAL).open("rb") as journal:
        return msgspec.json.decode(journal.readline(), type=Header)
    return None
