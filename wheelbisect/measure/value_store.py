"""The results of a run's samples, by name: what a call returned, or a command's output."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from wheelbisect.measure.command_output import (
    PREFIX,
    Output,
    describe_unread,
    output_mismatch,
    read_output,
)
from wheelbisect.measure.returned_values import Tolerance, Value, describe_uncompared, read_value

_MOST_REFERENCES = 12


class ValueStore:
    """Compares the stored values of a run by their names."""

    def __init__(self, folder: Path, tolerance: Tolerance) -> None:
        self._folder = folder
        self.tolerance = tolerance
        self._mismatch = cache(self._compare)

    def mismatch(self, reference: Sequence[str], value: str, subject: str = "result") -> str:
        """Says how a value differs from the baseline's, or is empty. `subject` names it."""
        if value in reference:
            return ""
        return self._mismatch(_distinct(reference), value, subject)

    def uncompared(self, reference: Sequence[str]) -> str:
        """Says which parts of the baseline's values cannot be compared with another release's."""
        names = _distinct(reference)
        if names[0].startswith(PREFIX):
            return describe_unread(list(map(self._output, names)))
        return describe_uncompared(list(map(self._returned, names)), self.tolerance)

    def _compare(self, reference: Sequence[str], value: str, subject: str) -> str:
        if value.startswith(PREFIX):
            known = list(map(self._output, reference))
            return output_mismatch(known, self._output(value), self.tolerance, self.mismatch)
        returned = list(map(self._returned, reference))
        return self.tolerance.mismatch(returned, self._returned(value), subject)

    def _output(self, name: str) -> Output:
        return read_output(self._folder / name)

    def _returned(self, name: str) -> Value:
        with (self._folder / name).open("rb") as file:
            return read_value(file)


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """A few distinct names: the earliest, which were watched, and the latest."""
    distinct = list(dict.fromkeys(names))
    half = _MOST_REFERENCES // 2
    return tuple(dict.fromkeys([*reversed(distinct[-half:]), *distinct[:half]]))
