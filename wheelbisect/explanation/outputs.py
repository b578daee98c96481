"""Finds the first calls whose outputs differ between two sides although their inputs are equal."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import msgspec

from wheelbisect.measure.returned_values import Tolerance, Value, read_value
from wheelbisect.redact import anonymise, redact_job_text
from wheelbisect.result import Operation

_MOST_FOUND = 3
_Place = tuple[str, str, int]  # a call's name, what it gave, and how many such came before it


class _Calls:
    """The calls of one process, read on demand: together they may not fit in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.starts: dict[_Place, tuple[str, int]] = dict(self._scan())

    def __getitem__(self, place: _Place) -> tuple[Value, Value]:
        self._file.seek(self.starts[place][1])
        return read_value(self._file), read_value(self._file)

    def _scan(self) -> Iterator[tuple[_Place, tuple[str, int]]]:
        counts: Counter[tuple[str, str]] = Counter()
        with suppress(msgspec.DecodeError):  # at its end
            while True:
                line = self._file.readline()
                name, arguments, subject = msgspec.json.decode(line, type=tuple[str, str, str])
                start = self._file.tell()
                read_value(self._file)  # past its inputs
                read_value(self._file)  # and its output
                yield (name, subject, counts[name, subject]), (arguments, start)
                counts[name, subject] += 1


def first_differences(
    good: Sequence[Path], bad: Sequence[Path], tolerance: Tolerance
) -> tuple[list[Operation], int]:
    """The first calls that differ, inner before outer, and how many had equal inputs."""
    if not bad:
        return [], 0
    tolerance = replace(tolerance, advises=False)
    found: dict[tuple[str, str], Operation] = {}
    compared = 0
    with ExitStack() as stack:
        olds = [_Calls(stack.enter_context(path.open("rb"))) for path in good]
        news = [_Calls(stack.enter_context(path.open("rb"))) for path in bad]
        for place, (arguments, _) in news[0].starts.items():
            name, subject, _ = place
            if (name, arguments) in found or any(place not in c.starts for c in olds + news):
                continue
            inputs, outputs = zip(*(calls[place] for calls in olds), strict=True)
            pairs = [calls[place] for calls in news]
            if any(tolerance.mismatch(inputs, each) for each, _ in pairs):
                continue
            compared += 1
            problems = [tolerance.mismatch(outputs, output, subject) for _, output in pairs]
            if all(problems):
                operation = Operation(anonymise(name), anonymise(arguments), 1, None, None)
                operation.detail = f"its {anonymise(redact_job_text(problems[0]))}"
                found[name, arguments] = operation
            if len(found) == _MOST_FOUND:
                break
    return list(found.values()), compared


def differing_attribute(operation: Operation) -> str:
    """The attribute that differs in the object that a call returned, such as `.labels_`."""
    found = re.match(r"its result(\.\w+)", operation.detail)
    return found[1] if found else ""
