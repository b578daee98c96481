"""`--metrics-json`: the numbers in a benchmark harness's JSON, without its settings."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

from wheelbisect.config.units import is_more_better, unit_in, words_of

_START = re.compile(r"(?<![^\r\n])[ \t\ufeff]*(?=[\[{])")
_NAME_KEYS = ("run_name", "fullname", "name", "benchmark", "metric", "command")
_STATISTICS = ("value", "mean", "avg", "average", "median")

# These match the words of a key.
_SURROUNDINGS = re.compile(
    r"context|metadata|param(eter)?s|config|args|settings|options|env|(machine|commit) info"
)
_NEVER_A_FIGURE = re.compile(
    r"\b(std|stddev|stdev|var|variance|cv|iqr|timeout|limit|deadline|slo|target|interval|date"
    r"|timestamp|uptime|warmups?|request rate|(start|end)(ed)? (time|at))\b|^(min|max)$"
)
_SETTING = re.compile(
    r"\b(batch|size|n|num|count|len|length|dim|tokens|requests|prompts|iter(ation)?s|loops|rounds"
    r"|repetitions|threads|workers|concurren(cy|t)|burstiness|seed|version|port|completed)\b"
)
_PROGRESS = re.compile(
    r"\b(step|epoch|iter(ation)?|index|id|run|trial|round|time|date|timestamp)\b"
)
_OUTCOME = re.compile(r"\b(errors?|failed|failures|acc(uracy)?|loss|score|perplexity|checksum)\b")


class Number(NamedTuple):
    name: str
    value: float
    unit: str
    path: str  # the keys that lead to it, which may say whether more is better


def find_documents(text: str) -> Iterator[tuple[Any, int, int]]:
    """Each JSON object or list that begins a line, with its start and end."""
    decoder, end = json.JSONDecoder(object_hook=_read_numbers), 0
    for line in _START.finditer(text):
        if line.start() < end:
            continue
        with suppress(ValueError, RecursionError):
            document, stop = decoder.raw_decode(text, line.end())
            if isinstance(document, dict) or any(isinstance(each, dict) for each in document):
                end = stop
                yield document, line.start(), end


def _read_numbers(record: dict[str, Any]) -> dict[str, Any]:
    """A figure that was rounded with a format string is text."""
    for key, value in record.items():
        if isinstance(value, str) and is_more_better(key, unit_in(key)) is not None:
            with suppress(ValueError):
                record[key] = float(value)
    return record


def read_figures(documents: Sequence[Any]) -> list[Number]:
    """What may be figures. Those of one name, as repetitions are, give their mean."""
    by_name: dict[str, list[Number]] = defaultdict(list)
    for number in _in_records(documents, "", ""):
        is_known = is_more_better(number.path, number.unit) is not None
        own = words_of(number.path.rpartition(".")[2])
        is_count = isinstance(number.value, int) and _OUTCOME.search(own)
        is_setting = not is_known and (is_count or _SETTING.search(own) or _PROGRESS.search(own))
        if 0 < number.value < math.inf and not is_setting:
            by_name[number.name].append(number)
    return [own[0]._replace(value=fmean(each.value for each in own)) for own in by_name.values()]


def outcome_lines(documents: Sequence[Any]) -> list[str]:
    """What says whether the work was done right, such as an accuracy or a count of errors."""
    lines = []
    for number in _in_records(documents, "", ""):
        is_cost = is_more_better(number.path, number.unit) is not None
        if _OUTCOME.search(words_of(number.path)) and not is_cost:
            lines.append(f"{number.name}: {number.value}")
    return lines


def _in_records(items: Sequence[Any], label: str, path: str) -> Iterator[Number]:
    records = []
    for item in items:
        records += [_plain(each) for each in _listed(item) if isinstance(each, dict)]
    for record, own in zip(records, _labels(records), strict=True):
        # Google Benchmark adds a row for each statistic of its repetitions.
        if record.get("aggregate_name", "mean") == "mean":
            yield from _in_record(record, f"{label} {own}".strip(), path)


def _in_record(record: dict[str, Any], label: str, path: str) -> Iterator[Number]:
    for key, value in record.items():
        words, inner = words_of(key), f"{path}.{key}".removeprefix(".")
        if _SURROUNDINGS.fullmatch(words) or _NEVER_A_FIGURE.search(words):
            continue
        if isinstance(value, dict):
            yield from _in_record(value, label, inner)
        elif isinstance(value, list):
            yield from _in_records(value, label, path)
        elif isinstance(value, int | float) and not isinstance(value, bool):
            unit = _unit(record, key) or unit_in(path)
            if key == "value" and not path:  # its record's name is its own
                yield Number(label or key, value, unit or unit_in(label), label)
            else:
                yield Number(f"{label} {inner}".strip(), value, unit, inner)


def _unit(record: dict[str, Any], key: str) -> str:
    words = words_of(key)
    given = record.get("time_unit") if "time" in words.split() else None
    if words in _STATISTICS or is_more_better(key, "") is not None:
        given = given or record.get("unit")
    return unit_in(key) or (given if isinstance(given, str) else "")


def _plain(record: dict[str, Any]) -> dict[str, Any]:
    """pyperf and hyperfine keep every run's time, under keys that give no unit."""
    if "exit_codes" in record and "times" in record:
        return {"name": record.get("command"), "value": record.get("mean"), "unit": "s"}
    benchmarks = _listed(record.get("benchmarks"))
    if not all(isinstance(each, dict) and "runs" in each for each in benchmarks):
        return record
    plain = []
    with suppress(TypeError, AttributeError, ValueError):  # it only looks like pyperf's
        for each in benchmarks:
            about = {"unit": "second", **record.get("metadata", {}), **each.get("metadata", {})}
            mean = fmean(value for run in each["runs"] for value in run.get("values", ()))
            unit = unit_in(about["unit"])
            plain.append({"name": about.get("name"), "value": mean, "unit": unit})
    return {"benchmarks": plain} if plain else record


def _labels(records: Sequence[dict[str, Any]]) -> list[str]:
    """Each record's name, and the settings that tell it from others of that name."""
    names = []
    for record in records:
        given = (record[key] for key in _NAME_KEYS if isinstance(record.get(key), str))
        names.append(next(given, ""))
    seen: dict[tuple[str, str], set[object]] = defaultdict(set)
    for name, record in zip(names, records, strict=True):
        for key, value in _settings(record).items():
            seen[name, key].add(value)
    labels = []
    for name, record in zip(names, records, strict=True):
        settings = _settings(record).items()
        differing = [f"{key}={value}" for key, value in settings if len(seen[name, key]) > 1]
        labels.append(" ".join([name, *differing]).strip())
    return labels


def _settings(record: dict[str, Any]) -> dict[str, object]:
    """Those that a user chose. A harness chooses its own count of iterations."""
    if "run_name" in record:  # Google Benchmark's holds them all
        return {}
    found: dict[str, object] = {}
    for key, value in record.items():
        words = words_of(key)
        is_chosen = re.search(r"\b(batch|size|len|length|dim|threads|workers|concurrency)\b", words)
        is_number = isinstance(value, int) and is_more_better(key, unit_in(key)) is None
        is_word = isinstance(value, str) and not _PROGRESS.search(words)
        if is_word or (is_chosen and is_number) or words == "request rate":
            found[key] = str(value)
    return found


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]
