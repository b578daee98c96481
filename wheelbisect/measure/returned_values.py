"""Keeps what the cases returned, and tells a wrong value from rounding."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import chain, zip_longest
from pathlib import Path
from typing import IO, Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from wheelbisect.phrases import share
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
    """Compares values with the baseline's, and allows for rounding."""

    on_gpu: bool
    relative: float | None = None  # the user's, for every dtype
    advises: bool = True  # a --tolerance, which is for the job's own result

    @property
    def is_exact_for_integers(self) -> bool:
        """Whether printed integers must be equal. On a GPU, rounding can change a count."""
        return not self.on_gpu and self.relative is None

    def allowance(self, size: float) -> float:
        """How far a Python float of this size may be off."""
        return self._relative({"float"}) * size + _ABSOLUTE

    def mismatch(self, reference: Sequence[Value], value: Value, subject: str = "result") -> str:
        """Says how the value differs from the baseline's, or is empty. `subject` names it."""
        first, later = _by_call(value)
        runs = [_by_call(each) for each in reference]
        if problem := self._first_problem([first_call for first_call, _ in runs], first):
            return f"{subject}{problem}"
        if later is first:
            return ""
        known = list(chain.from_iterable(runs))
        if any(old is not new and self._first_problem([old], new) for old, new in runs):
            # It changes with each call, and the calls are not counted alike: only a NaN tells.
            if _broken(later) and not any(map(_broken, known)):
                return f"{subject}{LATER} has NaN or infinity"
            return ""
        if problem := self._first_problem(known, later):
            return f"{subject}{LATER}{problem}"
        return ""

    def _first_problem(self, reference: Sequence[Value], value: Value) -> str:
        for where, part in value.items():
            known = [each[where] for each in reference if where in each]
            if where.endswith(SORTED) and (self.on_gpu or self.relative):
                continue  # it allows for nothing
            if len(known) < len(reference):
                continue
            if problem := self._compare(known, part):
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
            if len({each.text for each in known}) > 1:
                return ""
            return self._other_rows(first, part)
        if part.form != first.form:
            return f"is {_form(part)}, where the baseline has {_form(first)}"
        problem = self._other_rows(first, part) if part.kind == "rows" else ""
        if problem:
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
        old = msgspec.json.decode(first.text, type=list[str])
        new = msgspec.json.decode(part.text, type=list[str])
        pairs = [pair for pair in zip(old, new, strict=False) if pair[0] != pair[1]]
        allowed = len(old) * _TIES_ON_GPU if self.on_gpu else 0
        if len(pairs) <= allowed:
            return ""
        example = _text_difference(
            redact_job_text(pairs[0][0]), redact_job_text(pairs[0][1]), quote=str
        )
        return f"differs in {len(pairs)} of {len(old)} compared rows: one {example}"

    def _far_off(self, known: Sequence[Part], part: Part) -> str:
        """Says which numbers are further from the baseline's than rounding explains."""
        dtypes = {each.dtype for each in (*known, part) if "float" in each.dtype}
        first = known[0]
        rows = np.array([each.numbers for each in known])
        numbers = part.numbers
        finite = np.isfinite(rows).all(axis=0)
        with np.errstate(all="ignore"):
            expected = rows[0].astype(float)
            distance = np.abs((numbers - rows[0]).astype(float))
            relative = self._relative(dtypes)
            absolute = _ABSOLUTE if dtypes - {"float64"} else _ABSOLUTE_FOR_FLOAT64
            sizes = np.maximum(np.abs(expected), _least_size(expected[finite], first))
            sizes[sorted({*first.integers} & {*part.integers})] = 0
            spread = np.where(finite, np.ptp(rows.astype(float), axis=0), 0)
            if first.scale != "own":
                spread = spread.max()
            far = finite & ~(distance <= relative * sizes + absolute + SPREADS * spread)
        # A number where the baseline overflowed is a fix. In a column, it fills a gap.
        is_steady = ~finite & _equal(rows, rows[0]).all(axis=0)
        far |= is_steady & ~_equal(numbers, rows[0]) & (first.is_column | ~np.isfinite(numbers))
        allowed = _TIES_ON_GPU if self.on_gpu and not dtypes else 0
        if far.mean() <= allowed:
            return ""
        worst = int(np.argmax(np.where(far, np.nan_to_num(distance, nan=np.inf), 0)))
        example = f"{_number(numbers[worst])} where the baseline has {_number(rows[0][worst])}"
        with np.errstate(all="ignore"):
            extent = _extent(expected[finite], numbers[finite])
            if self.advises:
                extent += tolerance_for((distance / sizes)[far].max())
        if not part.shape:
            return f"is {example}{extent}"
        count = f"{far.sum()} of {far.size} compared numbers"
        return f"is far off in {count}, such as {example}{extent}"

    def _relative(self, dtypes: set[str]) -> float:
        """The relative tolerance: the user's, or else that of the least precise dtype."""
        if self.relative is not None:
            return self.relative
        table = _RELATIVE | {"float128": _RELATIVE["float64"]}
        if self.on_gpu:
            table |= _RELATIVE_ON_GPU
        return max((table.get(dtype, _RELATIVE_BELOW_16_BITS) for dtype in dtypes), default=0)


def _extent(right: NDArray[np.float64], found: NDArray[np.float64]) -> str:
    """How wrong the numbers are as a whole, as the end of a message."""
    if right.size < 2:
        return ""
    found, norm = found.astype(float), np.linalg.norm(right)
    error = np.linalg.norm(found - right) / norm
    cosine = right @ found / norm / np.linalg.norm(found)
    if not np.isfinite(cosine):
        return ""
    return f". Its error is {share(float(error))} of its norm, at a cosine of {cosine:.4g}"


def tolerance_for(worst: float) -> str:
    """The end of a message. A fifth is added, since another run may be a little further off."""
    return f". --tolerance {share(1.2 * worst)} would accept it" if 1e-6 < worst < 2 else ""


def _least_size(numbers: NDArray[np.float64], part: Part) -> float:
    """The size that an element near zero is given, since its error comes from the others."""
    if part.scale == "own":
        return 0
    sizes = np.abs(numbers[numbers != 0])
    if not sizes.size:
        return 0
    if part.scale == "typical":  # a list may hold a count beside a score
        return float(np.quantile(sizes, 0.25, method="lower"))
    return float(np.sqrt(np.mean(numbers**2)))


def _equal(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Equality by element, with NaN equal to NaN."""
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
        return f"an object of type {part.text}" if part.text else "an object"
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
    shared = 0
    for at, (one, other) in enumerate(zip_longest(old, new)):
        if one != other:
            shared = at
            break
    start = max(shared - _EXCERPT // 2, 0)
    before = old[start : start + _EXCERPT]
    after = new[start : start + _EXCERPT]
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
    """Says which parts of the baseline's values cannot be compared with another release's."""
    values = [_by_call(value)[0] for value in known]
    if [part.kind for part in values[0].values()] == ["none"]:
        return "it returns nothing"
    parts = values[0].values()
    reasons = {f"it returns {part.text}" for part in parts if part.kind in ("other", "unread")}
    if any(part.broken and not part.is_column for part in parts):
        reasons.add("the baseline returns NaN or infinity, where any number would pass")
    for where in values[0]:
        if varies_in_form([value[where] for value in values if where in value]):
            reasons.add("its text or shape differs between the baseline's own runs")
    if tolerance.on_gpu and any(part.is_cut for part in parts):
        reasons.add("it returns text past the limit")
    return "; ".join(sorted(reasons))


def read_value(file: IO[bytes]) -> Value:
    parts = msgspec.json.decode(file.readline(), type=dict[str, Part])
    for part in parts.values():
        part.data = file.read(part.size)
    return parts
