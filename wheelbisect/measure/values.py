"""Keeps what the cases returned, each distinct value once, for as long as the run may go on."""

import hashlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import repeat
from pathlib import Path

import msgspec

from wheelbisect.measure.tolerance import Part, Tolerance, Value, varies_in_form

_MOST_REFERENCES = 12


def keep_values(files: Mapping[str, Path], folder: Path) -> dict[str, str]:
    """Side by side, since hashing a sample's values would take a tenth of a second."""
    with ThreadPoolExecutor() as pool:
        return dict(zip(files, pool.map(keep_value, files.values(), repeat(folder)), strict=True))


def keep_value(file: Path, folder: Path) -> str:
    """Moves the file in, and returns the value's name."""
    name = hashlib.sha256(file.read_bytes()).hexdigest()[:24]
    folder.mkdir(exist_ok=True)
    if not (folder / name).exists():  # ext4 writes out a file that replaces another
        file.replace(folder / name)
    return name


class ValueStore:
    def __init__(self, folder: Path, tolerance: Tolerance) -> None:
        self._folder, self._tolerance = folder, tolerance
        self._mismatch = cache(self._compare)

    def mismatch(self, reference: Sequence[str], value: str) -> str:
        return "" if value in reference else self._mismatch(_distinct(reference), value)

    def uncompared(self, reference: Sequence[str]) -> str:
        """What these values of the baseline hold that says nothing about another release."""
        values = [self._load(name) for name in _distinct(reference)]
        if [part.kind for part in values[0].values()] == ["none"]:
            return "it returns nothing"
        reasons = {f"it returns {part.text}" for part in values[0].values() if part.kind == "other"}
        if any(varies_in_form([v[where] for v in values if where in v]) for where in values[0]):
            reasons.add("its text or shape differs between the baseline's own runs")
        if self._tolerance.on_gpu and any(part.is_cut for part in values[0].values()):
            reasons.add("it returns text past the limit")
        return "; ".join(sorted(reasons))

    def _compare(self, reference: Sequence[str], value: str) -> str:
        return self._tolerance.mismatch([self._load(name) for name in reference], self._load(value))

    def _load(self, name: str) -> Value:
        with (self._folder / name).open("rb") as file:
            parts = msgspec.json.decode(file.readline(), type=dict[str, Part])
            for part in parts.values():
                part.data = file.read(part.size)
        return parts


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """The latest ones, since the baseline is sampled again beside a value that looks wrong."""
    return tuple(dict.fromkeys(reversed(names)))[:_MOST_REFERENCES]
