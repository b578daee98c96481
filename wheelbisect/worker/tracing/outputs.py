"""Writes what each call took and returned, so that the tool can find the first that differs."""

from __future__ import annotations

import json
import os
from pathlib import Path
from time import monotonic
from typing import Any

from .. import values
from . import names
from .calls import Call, Observer

# So many numbers are kept of each value: more for the first calls, where a fault mostly begins.
_EARLY_CALLS = 500
_EARLY_NUMBERS = 2**14
_LATER_NUMBERS = 2**9
_PATIENCE_SECONDS = 20


class OutputObserver(Observer):
    """Writes a sample of each call's arguments and result to a file."""

    compares_results = True

    def __init__(self, folder: Path) -> None:
        self._file = (folder / f"outputs-{os.getpid()}").open("wb")
        self._count = 0
        self._spent = 0.0

    def enter(self, call: Call) -> None:
        self._count += 1
        most = _EARLY_NUMBERS if self._count < _EARLY_CALLS else _LATER_NUMBERS
        if self._spent < _PATIENCE_SECONDS:
            given = [*enumerate(call.arguments), *call.keywords.items()]
            call.note = most, self._parts({f"[{k}]": v for k, v in given}, most)

    def leave(self, call: Call, result: object, error: BaseException | None) -> None:
        if call.note and not call.is_void and error is None and "empty" not in call.name:
            most, inputs = call.note
            is_in_place = result is None and call.form in ("method", "setitem")
            outputs = self._parts({"": call.arguments[0] if is_in_place else result}, most)
            self._file.write(json.dumps([call.name, call.text, call.subject]).encode() + b"\n")
            for parts in (inputs, outputs):
                values.write_block(parts, self._file)
            self._file.flush()

    def _parts(self, items: dict[str, Any], most: int) -> values.Parts:
        started = monotonic()
        parts: values.Parts = {}
        for place, item in items.items():
            described = values.describe(item, most)
            parts.update(_prefixed(place, described))
            whole, _ = described[""]
            if whole["kind"] == "other":  # a fitted estimator, say, holds its answer
                for name, array in _arrays_in(item).items():
                    parts.update(_prefixed(f"{place}.{name}", values.describe(array, most)))
        self._spent += monotonic() - started
        return parts


def _prefixed(prefix: str, parts: values.Parts) -> values.Parts:
    return {prefix + where: part for where, part in parts.items()}


def _arrays_in(item: object) -> dict[str, Any]:
    """The public attributes of a package's object that are arrays."""
    is_packaged = names.package_class(type(item)) and not isinstance(item, type)
    fields = getattr(item, "__dict__", {}) if is_packaged else {}
    return {k: v for k, v in fields.items() if not k.startswith("_") and names.is_array(v)}
