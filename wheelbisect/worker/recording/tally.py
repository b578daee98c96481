"""Sums by name, in files that are up to date however the process ends."""

from __future__ import annotations

import mmap
import os
import threading
from collections import Counter
from pathlib import Path

MOST_NAMES = 2**17
_BYTES = 8


class Tally:
    """Each process has a file of names, and one of their sums that is mapped into its memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def add(self, name: str, amount: int = 1) -> None:
        with self._lock:
            if not self._places:
                self._open()
            if name not in self._places and len(self._places) < MOST_NAMES:
                self._places[name] = len(self._places)
                self._names.write(name.encode() + b"\n")
            if name in self._places:
                self._sums[self._places[name]] += amount

    def _forget(self) -> None:
        self._places: dict[str, int] = {}
        self._lock = threading.RLock()

    def _open(self) -> None:
        path = self._folder / f"{os.getpid()}-{os.urandom(4).hex()}.sums"
        with path.open("w+b") as file:
            file.truncate(MOST_NAMES * _BYTES)
            self._sums = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._names = path.with_suffix(".names").open("wb", buffering=0)


def read_tallies(folder: Path) -> list[Counter[str]]:
    """One for each process, the oldest first."""
    tallies = []
    for file in sorted(folder.glob("*.names"), key=lambda each: int(each.name.partition("-")[0])):
        sums = memoryview(file.with_suffix(".sums").read_bytes()).cast("q")
        tallies.append(Counter(dict(zip(file.read_text().split("\n")[:-1], sums))))
    return tallies
