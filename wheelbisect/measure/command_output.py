"""Keeps and compares a command's result: what it printed, and the files that it wrote."""

import hashlib
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zipfile import BadZipFile

import msgspec
import numpy as np

from wheelbisect.measure.returned_values import Tolerance, keep_value, tolerance_for
from wheelbisect.measure.text_comparison import IGNORED, Difference, TextComparison
from wheelbisect.measure.workers.process import LONGEST_COMPARED, Printed
from wheelbisect.phrases import clip, counted, listing, printable, share
from wheelbisect.redact import redact_job_text
from wheelbisect.worker import values

PREFIX = "output-"  # of its name among the values
_MOST_FILES = 64
_MOST_SHOWN, _LONGEST_SHOWN = 5, 120  # lines that differ, and characters of each
_TERMINAL_CODES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x08")
_CLOCK = re.compile(r"(?<![\d:])\d+:\d\d(:\d\d)?([.,]\d+)?( ?[AP]M|Z|[+-]\d\d:?\d\d)?")
_ANY_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d[./]\d\d[./]\d{4}")
_DATE_FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y%m%d", "%a %b %e")
# A library's own way to draw or to store something, which any release may write otherwise.
_MARKUP = (".svg", ".html", ".htm", ".xml", ".eps", ".ps", ".pdf", ".pkl", ".pickle")
_CHECKPOINTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".onnx", ".keras")

# Takes the names of the baseline's arrays, the name of another's, and what to call those.
_ArraysMismatch = Callable[[Sequence[str], str, str], str]


class File(msgspec.Struct, omit_defaults=True):
    """A file that a command wrote. With neither text nor arrays, it cannot be read by value."""

    text: str | None = None
    arrays: str = ""  # their name among the values


class Output(msgspec.Struct):
    """The result of one run of a command."""

    versions: dict[str, str]  # of its environment, which the command may print
    stdout: str
    stderr: str
    is_cut: bool
    files: dict[str, File] | None  # None unless its process was watched


def keep_output(
    printed: Printed,
    written: Mapping[str, tuple[Path, int]] | None,
    versions: dict[str, str],
    figures: Sequence[re.Pattern[str]],
    folder: Path,
) -> str:
    """Stores a command's output, and returns its name among the values.

    Each written file comes with the offset at which its new bytes begin.
    """
    folder.mkdir(exist_ok=True)
    is_cut = max(len(printed.stdout), len(printed.stderr)) > LONGEST_COMPARED
    texts = []
    for stream in (printed.stdout, printed.stderr):
        text = stream[:LONGEST_COMPARED].decode(errors="replace")
        if is_cut:
            text = text.rpartition("\n")[0]
        texts.append(_clean(text, figures))
    files = None if written is None else dict(_read_files(written, folder))
    content = msgspec.json.encode(Output(versions, texts[0], texts[1], is_cut, files))
    name = PREFIX + hashlib.sha256(content).hexdigest()[:24]
    if not (folder / name).exists():
        (folder / name).write_bytes(content)
    return name


def _read_files(
    written: Mapping[str, tuple[Path, int]], folder: Path
) -> Iterator[tuple[str, File]]:
    """Reads the written files, except hidden ones, which hold caches and settings."""
    names = [name for name in written if not re.search(r"(^|/)\.[^./]", name)]
    names = sorted(name for name in names if written[name][0].is_file())[:_MOST_FILES]
    saved_models = {Path(name).parent for name in names if name.endswith(_CHECKPOINTS)} - {Path()}
    for name in names:
        path, start = written[name]
        suffix = path.suffix.lower()
        file = File()
        is_part_of_a_model = suffix == ".json" and Path(name).parent in saved_models
        with suppress(OSError, ValueError, EOFError, BadZipFile):
            if suffix in (".npy", ".npz"):
                file = File(arrays=_keep_arrays(path, folder))
            elif suffix not in _MARKUP + _CHECKPOINTS and not is_part_of_a_model:
                file = File(text=_read_text(path, start))
        yield _masked(os.fsencode(name).decode(errors="replace")), file


def _read_text(path: Path, start: int) -> str | None:
    with path.open("rb") as file:
        file.seek(start)
        data = file.read(LONGEST_COMPARED + 1)
    if len(data) > LONGEST_COMPARED or b"\0" in data:
        return None
    text = data.decode()
    if path.suffix.lower() == ".json":
        with suppress(ValueError, RecursionError):
            text = "\n".join(_json_lines("", json.loads(text)))
    return _clean(text, ())


def _json_lines(key: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name in sorted(value):
            yield from _json_lines(f"{key}.{name}".removeprefix("."), value[name])
    elif isinstance(value, list) and value:
        for item in value:
            yield from _json_lines(key, item)
    else:
        yield f"{key}:\t{json.dumps(value, ensure_ascii=False)}".encode(errors="replace").decode()


def _keep_arrays(path: Path, folder: Path) -> str:
    if path.suffix.lower() == ".npy":
        parts = values.describe(np.load(path, mmap_mode="r"))
    else:
        with np.load(path) as archive:
            parts = values.describe(dict(archive))
    file = folder / os.urandom(8).hex()
    values.write_parts(parts, parts, file)
    name = keep_value(file, folder)
    file.unlink(missing_ok=True)
    return name


def _clean(text: str, figures: Sequence[re.Pattern[str]]) -> str:
    """The text as a terminal would leave it, without secrets, the figure or the current time."""
    text = _TERMINAL_CODES.sub("", text)
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    # Masking comes first, since a secret that has lost a number or a date is no longer known.
    masked = _masked(text)
    if all(figure.search(masked) for figure in figures):
        text = _without_figures(masked, figures)
    else:  # a figure's label may be what was masked
        text = _masked(_without_figures(text, figures))
    return _without_current_time(text)


def _without_current_time(text: str) -> str:
    now = datetime.now(UTC)
    local = now.astimezone()
    today: set[str] = set()
    for moment in (now, local, local - timedelta(hours=1)):
        today.update(format(moment, form) for form in _DATE_FORMS)
    text = re.sub("|".join(map(re.escape, sorted(today))), IGNORED, text)
    lines = []
    for line in text.split("\n"):
        if not _ANY_DATE.search(line):  # a time beside another day's date is data
            line = _CLOCK.sub(IGNORED, line)
        lines.append(line)
    return "\n".join(lines)


def _masked(text: str) -> str:
    """The text without secrets. Plain words stay: they tell a warning or a clock from a result."""
    return redact_job_text(text, keep_words=True)


def _without_figures(text: str, figures: Sequence[re.Pattern[str]]) -> str:
    spans = {match.span(match.re.groups) for figure in figures for match in figure.finditer(text)}
    parts, end = [], 0
    for start, stop in sorted(spans):
        if start >= end:
            parts += [text[end:start], IGNORED]
            end = stop
    return "".join([*parts, text[end:]])


def read_output(file: Path) -> Output:
    return msgspec.json.decode(file.read_bytes(), type=Output)


def describe_unread(known: Sequence[Output]) -> str:
    """Says which parts of the baseline's output cannot be compared with another release's."""
    reasons = []
    files = _usual_files(known)
    unread = [name for name, each in files.items() if each[0] == File()]
    if unread:
        reasons.append(f"it writes {listing(unread)}, which cannot be read by value")
    if any(len(each.files or ()) == _MOST_FILES for each in known):
        reasons.append(f"it writes more than {_MOST_FILES} files")
    if all(each.files is None for each in known):
        reasons.append("the files that it writes could not be watched")
    if any(each.is_cut for each in known):
        reasons.append("it prints more than 16 MiB")
    return "; ".join(reasons)


def output_mismatch(
    known: Sequence[Output],
    output: Output,
    tolerance: Tolerance,
    arrays_mismatch: _ArraysMismatch,
) -> str:
    """Says what differs, in one line and then as a diff. Empty if nothing does."""
    comparison = TextComparison(tolerance, _version_pairs(known[0].versions, output.versions))
    stdouts = [each.stdout for each in known]
    if found := comparison.differences(stdouts, output.stdout, is_log=output.is_cut):
        return _describe("its output", found, comparison.worst)
    stderrs = [each.stderr for each in known]
    if found := comparison.differences(stderrs, output.stderr, is_log=True):
        return _describe("its standard error", found, comparison.worst)
    if output.files is None:
        return ""
    written = _by_pattern(output.files)
    for name, files in _usual_files(known).items():
        file = written.get(_pattern(name))
        if problem := _file_mismatch(name, files, file, comparison, arrays_mismatch):
            return problem
    return ""


def _file_mismatch(
    name: str,
    known: Sequence[File],
    file: File | None,
    comparison: TextComparison,
    arrays_mismatch: _ArraysMismatch,
) -> str:
    is_log = name.lower().endswith(".log")
    if File() in (*known, file) or (is_log and not file):
        return ""
    if not file:
        return f"it does not write {name}, as the baseline does"
    if file.arrays:
        arrays = [each.arrays for each in known]
        if any(arrays_mismatch(arrays[:1], each, name) for each in arrays):
            return ""  # it varies by itself, as timings do
        return arrays_mismatch(arrays, file.arrays, name)
    texts = [each.text or "" for each in (*known, file)]
    if name.lower().endswith(".json"):
        texts = _with_common_keys(texts)
    found = comparison.differences(texts[:-1], texts[-1], is_log)
    return _describe(name, found, comparison.worst) if found else ""


def _with_common_keys(texts: Sequence[str]) -> list[str]:
    """Flattened JSON texts without the keys that only the last has: a release may add a key."""

    def key(line: str) -> str:
        return line.partition("\t")[0]

    *known, new = texts
    known_keys: set[str] = set()
    for text in known:
        known_keys.update(key(line) for line in text.split("\n"))
    common = [line for line in new.split("\n") if key(line) in known_keys]
    return [*known, "\n".join(common)]


def _usual_files(known: Sequence[Output]) -> dict[str, list[File]]:
    """The files that every watched run of the baseline wrote, under the first run's names."""
    runs = [each.files for each in known if each.files is not None]
    if not runs:
        return {}
    runs_by_pattern = [_by_pattern(run) for run in runs]
    usual = {}
    for name in runs[0]:
        pattern = _pattern(name)
        if all(pattern in run for run in runs_by_pattern):
            usual[name] = [run[pattern] for run in runs_by_pattern]
    return usual


def _by_pattern(files: Mapping[str, File]) -> dict[str, File]:
    return {_pattern(name): file for name, file in files.items()}


def _pattern(name: str) -> str:
    """A name without the time or the process id in it."""
    return re.sub(r"\d{4}[\d_:.T-]*\d|\d{4}", "#", name)


def _version_pairs(old: Mapping[str, str], new: Mapping[str, str]) -> set[tuple[str, str]]:
    pairs = set()
    for name in old.keys() & new.keys():
        pairs.add((old[name], new[name]))
        pairs.add((".".join(old[name].split(".")[:2]), ".".join(new[name].split(".")[:2])))
    return pairs


def _describe(place: str, found: Sequence[Difference], worst: float) -> str:
    diff = []
    for old, new in found[:_MOST_SHOWN]:
        start = _excerpt_start(old.shown, new.shown) if old and new else 0
        for sign, line in (("-", old), ("+", new)):
            if line:
                text = printable(line.shown[start:])
                if start:
                    text = "..." + text
                diff.append(f"{sign} {clip(text, _LONGEST_SHOWN)}")
    summary = f"{place} differs from the baseline's in {counted(len(found), 'line')}"
    if worst < math.inf:
        summary += f", by up to {share(worst)}{tolerance_for(worst)}"
    return "\n".join([summary, *diff])


def _excerpt_start(old: str, new: str) -> int:
    """Where to begin showing two lines, so that their first difference is in view."""
    shared = len(os.path.commonprefix([old, new]))  # noqa: RUF071
    if shared > _LONGEST_SHOWN * 3 // 4:
        return shared - _LONGEST_SHOWN // 4
    return 0
