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
    def __init__(self, folder: Path, tolerance: Tolerance) -> None:
        self._folder, self.tolerance = folder, tolerance
        self._mismatch = cache(self._compare)

    def mismatch(self, reference: Sequence[str], value: str) -> str:
        """How a value is wrong beside the baseline's, or empty if it is not."""
        return "" if value in reference else self._mismatch(_distinct(reference), value)

    def uncompared(self, reference: Sequence[str]) -> str:
        """What these values of the baseline hold that says nothing about another release."""
        names = _distinct(reference)
        if names[0].startswith(PREFIX):
            return describe_unread(list(map(self._output, names)))
        return describe_uncompared(list(map(self._returned, names)), self.tolerance)

    def _compare(self, reference: Sequence[str], value: str) -> str:
        if value.startswith(PREFIX):
            known = list(map(self._output, reference))
            return output_mismatch(known, self._output(value), self.tolerance, self.mismatch)
        return self.tolerance.mismatch(list(map(self._returned, reference)), self._returned(value))

    def _output(self, name: str) -> Output:
        return read_output(self._folder / name)

    def _returned(self, name: str) -> Value:
        with (self._folder / name).open("rb") as file:
            return read_value(file)


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """The earliest, whose process was watched, and the latest, taken beside a suspect value."""
    distinct = list(dict.fromkeys(names))
    half = _MOST_REFERENCES // 2
    return tuple(dict.fromkeys([*reversed(distinct[-half:]), *distinct[:half]]))
