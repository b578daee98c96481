"""Finds the first calls whose outputs differ between two sides although their inputs are equal."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import msgspec

from wheelbisect.measure.returned_values import Tolerance, Value, read_value
from wheelbisect.redact import anonymise, redact_job_text
from wheelbisect.result import Operation

_MOST_FOUND = 3
_Place = tuple[str, int]  # a call's name, and how many of that name came before it


class _Calls:
    """Of one process, read when they are asked for: together they may not fit in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.starts: dict[_Place, tuple[str, int]] = dict(self._scan())

    def __getitem__(self, place: _Place) -> tuple[Value, Value]:
        self._file.seek(self.starts[place][1])
        return read_value(self._file), read_value(self._file)

    def _scan(self) -> Iterator[tuple[_Place, tuple[str, int]]]:
        counts: Counter[str] = Counter()
        with suppress(msgspec.DecodeError):  # at its end
            while True:
                name, arguments = msgspec.json.decode(self._file.readline(), type=tuple[str, str])
                start = self._file.tell()
                read_value(self._file), read_value(self._file)
                yield (name, counts[name]), (arguments, start)
                counts[name] += 1


def first_differences(
    good: Sequence[Path], bad: Sequence[Path], tolerance: Tolerance
) -> list[Operation]:
    """In the order in which they returned, so a call comes before those around it."""
    found: dict[tuple[str, str], Operation] = {}
    with ExitStack() as stack:
        olds, news = (
            [_Calls(stack.enter_context(path.open("rb"))) for path in side] for side in (good, bad)
        )
        for place, (arguments, _) in news[0].starts.items() if news else ():
            if (place[0], arguments) in found or any(place not in c.starts for c in olds + news):
                continue
            inputs, outputs = zip(*(calls[place] for calls in olds), strict=True)
            pairs = [calls[place] for calls in news]
            problems = [tolerance.mismatch(outputs, output) for _, output in pairs]
            if all(problems) and not any(tolerance.mismatch(inputs, each) for each, _ in pairs):
                operation = Operation(anonymise(place[0]), anonymise(arguments), 1, None, None)
                operation.detail = f"its {anonymise(redact_job_text(problems[0]))}"
                found[place[0], arguments] = operation
            if len(found) == _MOST_FOUND:
                break
    return list(found.values())


def differing_attribute(operation: Operation) -> str:
    """Such as `.labels_`, where the call returned an object of which that differs."""
    return found[1] if (found := re.match(r"its result(\.\w+)", operation.detail)) else ""
