"""Keeps what the cases returned, and tells a wrong value from rounding."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from pathlib import Path
from typing import IO, Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from wheelbisect.redact import redact_job_text
from wheelbisect.worker.structures import SORTED
from wheelbisect.worker.values import LATER

# Shares of an element's size, or of its array's typical size where that is larger. They allow for
# the errors of a deep model's many kernels, so they lie far above one rounding step.
_RELATIVE = {"float64": 1e-6, "float32": 1e-3, "float": 1e-3, "float16": 0.03, "bfloat16": 0.1}
_RELATIVE_BELOW_16_BITS = 0.5
# On a GPU, float32 results and Python floats often come from TF32 or half-precision kernels.
_RELATIVE_ON_GPU = {"float32": 0.02, "float": 0.02}
# A residual or a sum that cancels is all rounding.
_ABSOLUTE, _ABSOLUTE_FOR_FLOAT64 = 1e-5, 1e-9
SPREADS = 4  # of the baseline's own runs, that are allowed beside the tolerance
_TIES_ON_GPU = 0.01  # rounding decides close calls, so a few labels or indices may differ
_WORDS_FOR_A_TIE = 10  # and one word in this many of a decoded text
_EXCERPT = 40


class Part(Struct):
    """One array, number, text or container of a value, as `worker/values.py` writes it."""

    kind: Literal["numbers", "text", "rows", "container", "fields", "none", "other", "unread"]
    size: int  # of its data, in bytes
    shape: list[int] = []
    dtype: str = ""
    stored: str = "float64"
    broken: int = 0  # NaNs and infinities in the whole of it
    text: str = ""
    is_cut: bool = False  # `text` is only its start
    digest: str = ""
    # What a number's error is a share of: its own size, or else a small or an average one's.
    scale: Literal["own", "typical", "array"] = "array"
    integers: list[int] = []  # their places among floats
    is_column: bool = False  # so a NaN is a value that is missing
    data: bytes = b""

    @property
    def numbers(self) -> NDArray[np.float64]:
        if self.stored == "bfloat16":  # the upper half of a float32
            widened = np.frombuffer(self.data, "uint16").astype("uint32") << 16
            return np.frombuffer(widened.data, "float32")
        numbers = np.frombuffer(self.data, self.stored)
        # The difference of two halves can overflow.
        return numbers.astype("float32") if self.stored == "float16" else numbers

    @property
    def form(self) -> tuple[str, list[int]]:
        return self.kind, self.shape


Value = Mapping[str, Part]


@dataclass(frozen=True)
class Tolerance:
    on_gpu: bool
    relative: float | None = None  # the user's, for every dtype

    @property
    def is_exact_for_integers(self) -> bool:
        """For printed ones. On a GPU, rounding decides a few of the labels that a count is of."""
        return not self.on_gpu and self.relative is None

    def allowance(self, size: float) -> float:
        """How far a Python float of this size may be off."""
        relative = self._relative("float") if self.relative is None else self.relative
        return relative * size + _ABSOLUTE

    def mismatch(self, reference: Sequence[Value], value: Value) -> str:
        (first, later), pairs = _by_call(value), [_by_call(each) for each in reference]
        if (problem := self._first_problem([each for each, _ in pairs], first)) or later is first:
            return problem and f"result{problem}"
        known = [each for pair in pairs for each in pair]
        if any(old is not new and self._first_problem([old], new) for old, new in pairs):
            # It changes with each call, and the calls are not counted alike: only a NaN tells.
            is_broken = _broken(later) and not any(map(_broken, known))
            return f"result{LATER} has NaN or infinity" if is_broken else ""
        return (problem := self._first_problem(known, later)) and f"result{LATER}{problem}"

    def _first_problem(self, reference: Sequence[Value], value: Value) -> str:
        for where, part in value.items():
            known = [each[where] for each in reference if where in each]
            if where.endswith(SORTED) and (self.on_gpu or self.relative):
                continue  # it allows for nothing
            if len(known) == len(reference) and (problem := self._compare(known, part)):
                return redact_job_text(f"{where} {problem}")
        return ""

    def _compare(self, known: Sequence[Part], part: Part) -> str:
        first = known[0]
        # An object that is opaque in the baseline may become anything but nothing.
        is_opaque = first.kind == "other" and part.kind != "none"
        if is_opaque or "unread" in (first.kind, part.kind) or varies_in_form(known):
            return ""
        are_rows = {first.kind, part.kind} == {"rows", "container"} and first.text and part.text
        if are_rows and first.shape == part.shape:
            return "" if len({each.text for each in known}) > 1 else self._other_rows(first, part)
        if part.form != first.form:
            return f"is {_form(part)}, where the baseline has {_form(first)}"
        if part.kind == "rows" and (problem := self._other_rows(first, part)):
            return problem
        is_other_text = part.kind == "text" and part.digest != first.digest
        if is_other_text and not (self.on_gpu and _is_close_wording(first, part)):
            return _text_difference(redact_job_text(first.text), redact_job_text(part.text))
        counts = [each.broken for each in known]
        if part.broken > max(counts) + SPREADS * (max(counts) - min(counts)):
            return f"has NaN or infinity in {part.broken} places, and the baseline in {max(counts)}"
        if len({len(each.numbers) for each in (*known, part)}) > 1 or not part.size:
            return ""
        return self._far_off(known, part)

    def _other_rows(self, first: Part, part: Part) -> str:
        old, new = (msgspec.json.decode(each.text, type=list[str]) for each in (first, part))
        pairs = [pair for pair in zip(old, new, strict=False) if pair[0] != pair[1]]
        if len(pairs) <= len(old) * _TIES_ON_GPU * self.on_gpu:
            return ""
        example = _text_difference(
            redact_job_text(pairs[0][0]), redact_job_text(pairs[0][1]), quote=str
        )
        return f"differs in {len(pairs)} of {len(old)} compared rows: one {example}"

    def _far_off(self, known: Sequence[Part], part: Part) -> str:
        dtypes = {each.dtype for each in (*known, part) if "float" in each.dtype}
        rows, numbers = np.array([each.numbers for each in known]), part.numbers
        finite, first = np.isfinite(rows).all(axis=0), known[0]
        with np.errstate(all="ignore"):
            expected, distance = rows[0].astype(float), np.abs((numbers - rows[0]).astype(float))
            relative = max(map(self._relative, dtypes), default=0)
            relative = relative if self.relative is None else self.relative
            absolute = _ABSOLUTE if dtypes - {"float64"} else _ABSOLUTE_FOR_FLOAT64
            sizes = np.maximum(np.abs(expected), _least_size(expected[finite], first))
            sizes[sorted({*first.integers} & {*part.integers})] = 0
            spread = np.where(finite, np.ptp(rows.astype(float), axis=0), 0)
            spread = spread if first.scale == "own" else spread.max()
            far = finite & ~(distance <= relative * sizes + absolute + SPREADS * spread)
        # A number where the baseline overflowed is a mend. In a column, it fills a gap.
        is_steady = ~finite & _equal(rows, rows[0]).all(axis=0)
        far |= is_steady & ~_equal(numbers, rows[0]) & (first.is_column | ~np.isfinite(numbers))
        if far.mean() <= (_TIES_ON_GPU if self.on_gpu and not dtypes else 0):
            return ""
        worst = int(np.argmax(np.where(far, np.nan_to_num(distance, nan=np.inf), 0)))
        new, old = (_number(each[worst]) for each in (numbers, rows[0]))
        example = f"{new} where the baseline has {old}"
        if not part.shape:
            return f"is {example}"
        return f"is far off in {far.sum()} of {far.size} compared numbers, such as {example}"

    def _relative(self, dtype: str) -> float:
        table = _RELATIVE | _RELATIVE_ON_GPU if self.on_gpu else _RELATIVE
        return table.get("float64" if dtype == "float128" else dtype, _RELATIVE_BELOW_16_BITS)


def _least_size(numbers: NDArray[np.float64], part: Part) -> float:
    """Near zero, the error of an array's element comes from the sizes of the others."""
    if part.scale == "own" or not (sizes := np.abs(numbers[numbers != 0])).size:
        return 0
    if part.scale == "typical":  # a list may hold a count beside a score
        return float(np.quantile(sizes, 0.25, method="lower"))
    return float(np.sqrt(np.mean(numbers**2)))


def _equal(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.bool_]:
    equal: NDArray[np.bool_] = (one == other) | ((one != one) & (other != other))
    return equal


def _number(number: np.float64) -> str:
    return f"{number:d}" if number.dtype.kind == "i" else f"{number:.7g}"


def _by_call(value: Value) -> tuple[Value, Value]:
    """What the first call returned, and what the last did."""
    first = {where: part for where, part in value.items() if not where.startswith(LATER)}
    later = {where.removeprefix(LATER): p for where, p in value.items() if where not in first}
    return first, later or first


def _broken(value: Value) -> bool:
    return any(part.broken for part in value.values())


def varies_in_form(known: Sequence[Part]) -> bool:
    """Whether the baseline's own runs differ in more than their numbers."""
    return any((each.form, each.digest) != (known[0].form, known[0].digest) for each in known)


def _form(part: Part) -> str:
    if part.kind == "numbers":
        return f"numbers of shape {tuple(part.shape)}" if part.shape else "one number"
    if part.kind == "rows":
        return f"a column of {part.shape[0]} rows that are not all numbers"
    if part.kind in ("other", "fields"):
        return f"an object{part.text and ' of type '}{part.text}"
    if part.kind == "container":
        return f"a sequence of length {part.shape[0]}"
    return "None" if part.kind == "none" else repr(redact_job_text(part.text)[:_EXCERPT])


def _is_close_wording(first: Part, part: Part) -> bool:
    if not first.dtype == part.dtype == "str":
        return False
    if first.text.split() == part.text.split():
        return first.is_cut
    return is_close_wording(first.text, part.text)


def is_close_wording(text: str, other: str) -> bool:
    """Whether they differ in so few words that a GPU's rounding may have decided those."""
    old, new = text.split(), other.split()
    shared = sum(block.size for block in SequenceMatcher(None, old, new).get_matching_blocks())
    return max(len(old), len(new)) - shared <= len(old) // _WORDS_FOR_A_TIE


def _text_difference(old: str, new: str, quote: Callable[[str], str] = repr) -> str:
    shared = next((at for at, pair in enumerate(zip_longest(old, new)) if len({*pair}) > 1), 0)
    start = max(shared - _EXCERPT // 2, 0)
    before, after = (text[start : start + _EXCERPT] for text in (old, new))
    if before == after:
        return "is another text than the baseline's"
    return f"has {quote(after)} where the baseline has {quote(before)}"


def keep_value(file: Path, folder: Path) -> str:
    """Moves the file in, and returns the value's name."""
    name = hashlib.sha256(file.read_bytes()).hexdigest()[:24]
    folder.mkdir(exist_ok=True)
    if not (folder / name).exists():  # ext4 writes out a file that replaces another
        file.replace(folder / name)
    return name


def describe_uncompared(known: Sequence[Value], tolerance: Tolerance) -> str:
    values = [_by_call(value)[0] for value in known]
    if [part.kind for part in values[0].values()] == ["none"]:
        return "it returns nothing"
    parts = values[0].values()
    reasons = {f"it returns {part.text}" for part in parts if part.kind in ("other", "unread")}
    if any(part.broken and not part.is_column for part in parts):
        reasons.add("the baseline returns NaN or infinity, where any number would pass")
    if any(varies_in_form([v[where] for v in values if where in v]) for where in values[0]):
        reasons.add("its text or shape differs between the baseline's own runs")
    if tolerance.on_gpu and any(part.is_cut for part in parts):
        reasons.add("it returns text past the limit")
    return "; ".join(sorted(reasons))


def read_value(file: IO[bytes]) -> Value:
    parts = msgspec.json.decode(file.readline(), type=dict[str, Part])
    for part in parts.values():
        part.data = file.read(part.size)
    return parts
