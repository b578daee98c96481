"""A run's folder and its journal, in which each sample is written as it ends.

The search is deterministic given its samples. A resumed run therefore starts from the beginning,
and is handed recorded samples for as long as it asks for the same ones.
"""

import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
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
JOBS = "jobs"  # Slurm's files, and the blocks that its jobs have finished
SCRATCH = "scratch"
OWN_FILES = (JOURNAL, RESULT, RESULT_SO_FAR, ENVIRONMENTS, JOBS, SCRATCH, "jit", "values", "logs")
_LOCK_SECONDS = 2  # `cache` takes the lock for a moment, to see whether the run lives


class Slot(msgspec.Struct, frozen=True):
    """One request for a sample."""

    block: int
    cell: Cell
    environment: str
    cases: tuple[str, ...]
    cold: bool
    cpu_reference: bool = False
    independent: bool = True
    size: int = 0  # of its block; the first journals do not say


class Entry(msgspec.Struct):
    slot: Slot
    sample: Sample
    device: str = ""


@dataclass
class RecordedBlock:
    number: int
    slots: dict[Cell, Slot]
    samples: dict[Cell, Sample] = field(default_factory=dict)
    device: str = ""

    @property
    def missing(self) -> list[Slot]:
        return [slot for cell, slot in self.slots.items() if cell not in self.samples]


class RecordedSamples:
    """Which recorded samples answer a request. Each block is handed out once, and as a whole."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._blocks: dict[tuple[bool, int], dict[Cell, Entry]] = defaultdict(dict)
        for entry in entries:
            self._blocks[entry.slot.cpu_reference, entry.slot.block][entry.slot.cell] = entry
        self._last = self._last_recorded = max((number for _, number in self._blocks), default=0)

    def __len__(self) -> int:
        return sum(map(len, self._blocks.values()))

    def claim(self, slots: Sequence[Slot], devices: Collection[str]) -> RecordedBlock:
        """The oldest that fits, or a new one. One that was cut short needs its device back."""
        wanted = {slot.cell: slot for slot in slots}
        for key, entries in self._blocks.items():
            device = next((entry.device for entry in entries.values() if entry.device), "")
            can_go_on = not device or device in devices
            if self._fits(entries, wanted) and (len(entries) == len(wanted) or can_go_on):
                del self._blocks[key]
                samples = {cell: entry.sample for cell, entry in entries.items()}
                return RecordedBlock(key[1], _numbered(slots, key[1]), samples, device)
        self._last += 1
        return RecordedBlock(self._last, _numbered(slots, self._last))

    def _fits(self, entries: dict[Cell, Entry], wanted: dict[Cell, Slot]) -> bool:
        for cell, entry in entries.items():
            old, new = entry.slot, wanted.get(cell)
            size = old.size or (len(wanted) if old.block == self._last_recorded else len(entries))
            if not new or size != len(wanted) or new.independent > old.independent:
                return False
            if replace(old, block=new.block, size=new.size, independent=new.independent) != new:
                return False
        return True


def _numbered(slots: Sequence[Slot], number: int) -> dict[Cell, Slot]:
    return {slot.cell: replace(slot, block=number, size=len(slots)) for slot in slots}


class Header(msgspec.Struct):
    format: int
    command_key: str  # of all that the samples depend on
    lineage: str = ""  # the same, without what follows
    gpu: str = ""
    workloads: dict[str, str] = {}  # each one's digest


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
    def recorded_samples(self) -> int:
        return len(self._recorded)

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

    def claim(self, slots: Sequence[Slot], devices: Collection[str]) -> RecordedBlock:
        return self._recorded.claim(slots, devices)

    def record(self, block: RecordedBlock, device: str, sample: Sample) -> None:
        self.append([Entry(block.slots[sample.cell], sample, device)])
        block.samples[sample.cell] = sample

    def append(self, entries: Iterable[Entry]) -> None:
        with self._writing, (self.folder / JOURNAL).open("ab") as journal:
            journal.write(msgspec.json.Encoder().encode_lines(entries))
            journal.flush()
            os.fsync(journal.fileno())

    def reload(self) -> None:
        """Takes in the blocks that jobs finished while nobody was waiting for them."""
        entries = list(self._read_entries())
        devices = {entry.slot.block: entry.device for entry in entries if entry.device}
        for file in self.folder.glob(f"{JOBS}/block-*.jsonl"):
            left = self._decode(file.read_bytes().splitlines())
            fitting = [e for e in left if devices.get(e.slot.block, e.device) == e.device]
            self.append(fitting)
            entries += fitting
            file.unlink()
        self._recorded = RecordedSamples(entries)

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


def left_block(folder: Path, number: int) -> Path:
    return folder / JOBS / f"block-{number}.jsonl"


def leave_block(folder: Path, number: int, entries: Iterable[Entry]) -> None:
    write_whole(left_block(folder, number), msgspec.json.Encoder().encode_lines(entries))


def run_lock(folder: Path) -> FileLock:
    return FileLock(folder / "lock", thread_local=False)


def read_header(folder: Path) -> Header | None:
    with suppress(OSError, msgspec.DecodeError), (folder / JOURNAL).open("rb") as journal:
        return msgspec.json.decode(journal.readline(), type=Header)
    return None
