"""A run's folder and its journal, in which each sample is written as it ends.

The search is deterministic given its samples. A resumed run therefore starts from the beginning,
and is handed recorded samples for as long as it asks for the same ones.
"""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock

from wheelbisect.runs.blocks import Entry, RecordedBlock, Slot, Unclaimed
from wheelbisect.search.model import Sample

JOURNAL = "journal.jsonl"
RESULT = "result.json"
RESULT_SO_FAR = "result-so-far.json"  # of a run that was stopped, and can go on
ENVIRONMENTS = "environments"  # those that `cache prune` must leave while the run lives
JOBS = "jobs"  # Slurm's files, and the blocks that its jobs have finished
SCRATCH = "scratch"
OWN_FILES = (JOURNAL, RESULT, RESULT_SO_FAR, ENVIRONMENTS, JOBS, SCRATCH, "jit", "values", "logs")
_LOCK_SECONDS = 2  # `cache` takes the lock for a moment, to see whether the run lives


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
        return len(self._unclaimed)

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
        return self._unclaimed.claim(slots, devices)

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
        self._unclaimed = Unclaimed(entries)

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
        _write_whole(self.folder / name, text.encode())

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
    _write_whole(left_block(folder, number), msgspec.json.Encoder().encode_lines(entries))


def _write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def run_lock(folder: Path) -> FileLock:
    return FileLock(folder / "lock", thread_local=False)


def read_header(folder: Path) -> Header | None:
    with suppress(OSError, msgspec.DecodeError), (folder / JOURNAL).open("rb") as journal:
        return msgspec.json.decode(journal.readline(), type=Header)
    return None
