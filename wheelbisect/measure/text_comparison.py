"""Tells a changed result from all else that differs between two runs of a command's text.

Clocks, rates, sizes, paths, versions and warnings never count. What else varies by itself is
learnt from the baseline's own runs.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import zip_longest

from wheelbisect.measure.returned_values import SPREADS, Tolerance, is_close_wording

IGNORED = "\N{HORIZONTAL ELLIPSIS}"
_MOST_PAIRS = 20_000  # of lines that differ; more are thinned evenly
_MOST_ALIGNED = 3000  # lines, since aligning takes quadratic time
_ROUNDING = 1e-5  # a number that varies by more than this share may be a clock's

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TIME_UNIT = r"(?:[nuµμm]?s(?:ecs?)?|(?:nano|micro|milli)?seconds?|min(?:ute)?s?|hours?|hrs?)"
_UNITS = (
    rf"{_TIME_UNIT}(?: ?(?:/|per ) ?\w+)?|(?:\w+ )?\w* ?(?:/|per ) ?{_TIME_UNIT}"
    r"|[kKMGT]i?B|[MGT]FLOP[Ss]?|fps|FPS|[kMG]?Hz|[hm](?= ?[\d.]+[ms])"
)
_NEVER_A_RESULT = re.compile(
    "|".join(
        [
            rf"(?<![\w.])(?:{_NUMBER}|\?|{IGNORED})(?:,\d{{3}})*(?:\.\d+)?"
            rf" ?(?:{_UNITS})(?![A-Za-z])",
            rf"(?<=\d[hm])\d+(?:\.\d+)?(?:m|{_TIME_UNIT})(?![A-Za-z])",
            r"(?<![\w.])\d+\.\d+x\b",  # a speed-up
            r"(?<![\w.])v?\d+\.\d+\.\d+(?:[\w.+-]*\w)?",  # a version
            r"(?<![\w/<])(?:\w+://|[~.]{0,2}/)[\w.+@-][^\s'\",;)\]]*",  # a path
            r"\b0x[0-9a-f]{6,}",  # an address
        ]
    )
)
_BAR = re.compile(r"\d+%\|[^|\n]*\||\[[=>.# -]{5,}\]|[\u2501\u2578\u257a\u2588-\u2593]{3,}")
_NOTICE = re.compile(
    r"\wWarning\b|\bWARN(ING)?\b|(?i:^\W*warn(ing)?\b|\bdeprecated\b|version(?![a-z]).{0,20}\d)"
)
_TOKEN = re.compile(
    rf" ?(?P<number>(?<![\w.])(?:{_NUMBER}|[-+]?(?i:nan|inf(?:inity)?))(?!\w)|{IGNORED}) ?|\w+|."
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_OF_THE_MACHINE = re.compile(
    r"(run|wall|cpu)?tim(es?|ings?)|took|elapsed|durations?|latency|wall|eta|in|after|dt|[num]?s"
    r"|sec(ond)?s?|speed(up)?|throughput|fps|[qr]ps|mem(ory)?|rss|[kmg]i?b|pid|port"
)
_OF_THE_RESULT = re.compile(r"loss|acc(uracy)?|score|err(or)?|perplexity|ppl|[wc]er|bleu|auc|mse")


@dataclass(frozen=True)
class Token:
    """A number, a word or one other character of a line."""

    text: str
    is_number: bool
    label: tuple[str, ...] = ()  # the words before a number, and its column's heading

    @property
    def value(self) -> float:
        return float(self.text)

    @property
    def is_integer(self) -> bool:
        return self.text.lstrip("+-").isdigit()

    @property
    def last_digit(self) -> float:
        """By how much two close numbers can differ once they are printed like this."""
        digits, _, exponent = self.text.lower().partition("e")
        decimals = len(digits.partition(".")[2])
        if decimals < 2 and not exponent:  # 2.5 may be all that there is
            return 0
        return 1.001 * 10.0 ** min(int(exponent or 0) - decimals, 300)

    def is_named(self, words: re.Pattern[str]) -> bool:
        return any(words.fullmatch(word) for word in self.label)


@dataclass(frozen=True)
class Line:
    """One line of a command's text."""

    shown: str
    text: str  # with what is never a result masked
    heading: str  # the latest line above it that holds no number

    @cached_property
    def shape(self) -> tuple[str, ...]:
        return tuple("#" if token.is_number else token.text for token in self.tokens)

    @cached_property
    def tokens(self) -> list[Token]:
        tokens: list[Token] = []
        label: list[str] = []
        follows_number = False
        for found in _TOKEN.finditer(self.text):
            if found["number"]:
                words = (*label[-3:], *self._column_name(found.start("number")))
                tokens.append(Token(found["number"], True, words))
                follows_number = True
                continue
            tokens.append(Token(found[0], False))
            words_here = _words(found[0])
            if words_here:
                label = words_here if follows_number else label + words_here
                follows_number = False
        return tokens

    def _column_name(self, position: int) -> list[str]:
        separator = next((each for each in ",|;" if each in self.heading), " ")
        names = self.heading.split(separator)
        columns = self.text.count(separator) + 1
        from_the_end = self.text.count(separator, position) + 1
        if columns - len(names) not in (0, 1) or from_the_end > len(names) or len(names) < 2:
            return []  # a table's index has no heading
        return _words(names[-from_the_end])


Difference = tuple[Line | None, Line | None]  # the baseline's line, and the other's


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def read_lines(text: str, is_log: bool) -> tuple[list[Line], list[Line]]:
    """Splits a text into required lines, and optional ones: a log's, and progress bars."""
    required: list[Line] = []
    optional: list[Line] = []
    heading = ""
    follows_warning = False
    masked_lines = _NEVER_A_RESULT.sub(IGNORED, text).split("\n")
    for shown, masked in zip(text.split("\n"), masked_lines, strict=True):
        is_source_line = follows_warning and shown.startswith("  ")
        follows_warning = "Warning: " in shown
        if not shown.strip() or is_source_line or _NOTICE.search(shown):
            continue
        masked, bars = _BAR.subn(IGNORED, masked)
        masked = re.sub(rf"{IGNORED}( ?{IGNORED})+", IGNORED, " ".join(masked.split()))
        line = Line(shown, masked, heading)
        if is_log or bars:
            optional.append(line)
        else:
            required.append(line)
        if _WORD.search(masked) and not re.search(rf"(?<!\w)\d|{IGNORED}", masked):
            heading = masked
    return required, optional


class TextComparison:
    """Compares a text with the baseline's texts.

    `versions` are pairs of what the two environments would print for one package.
    """

    def __init__(self, tolerance: Tolerance, versions: Collection[tuple[str, str]]) -> None:
        self._tolerance = tolerance
        self._versions = versions
        self.worst = 0.0  # the share by which a number was off; infinite if anything else differed

    def differences(self, known: Sequence[str], text: str, is_log: bool) -> list[Difference]:
        """The lines in which `text` differs from `known`, the baseline's texts."""
        if text in known:
            return []
        runs = [read_lines(each, is_log) for each in dict.fromkeys(known)]
        required, optional = read_lines(text, is_log)
        found = self._in_order([lines for lines, _ in runs], required)
        return found + self._by_shape([lines for _, lines in runs], optional)

    def _in_order(self, runs: list[list[Line]], lines: list[Line]) -> list[Difference]:
        """Compares required lines, each with the baseline's lines at its place."""
        ordered = [sorted(run, key=lambda line: line.text) for run in runs]
        if _variation(ordered) < _variation(runs):  # threads or a set decide their order
            runs = ordered
            lines = sorted(lines, key=lambda line: line.text)
        first = runs[0]
        is_ragged = len({len(run) for run in runs}) > 1
        seen = {place: [line] for place, line in enumerate(first)}
        for run in runs[1:]:
            paired = dict(_align(first, run, is_ragged)[0])
            seen = {at: [*each, paired[at]] for at, each in seen.items() if at in paired}
        pairs, unpaired = _align(first, lines, is_ragged)
        found = self._judge([(seen[place], line) for place, line in pairs if place in seen])
        if unpaired and not is_ragged:
            self.worst = math.inf
            return found + unpaired
        return found

    def _by_shape(self, runs: list[list[Line]], lines: list[Line]) -> list[Difference]:
        """Compares the numbers of optional lines, where every run has as many lines of a shape."""
        texts = [*runs, lines]
        groups: dict[tuple[str, ...], list[list[Line]]] = defaultdict(lambda: [[] for _ in texts])
        for number, text in enumerate(texts):
            for line in text[-_MOST_PAIRS:]:
                groups[line.shape][number].append(line)
        pairs = []
        for group in groups.values():
            if len({len(each) for each in group}) == 1:
                for *seen, line in zip(*group, strict=True):
                    pairs.append((seen, line))
        return self._judge(pairs)

    def _judge(self, pairs: list[tuple[list[Line], Line]]) -> list[Difference]:
        """The wrong lines. Each line comes after what the baseline's runs have in its place."""
        changed = []
        for seen, line in pairs:
            if all(line.text != each.text for each in seen):
                changed.append((seen, line))
        if len(changed) > _MOST_PAIRS:
            changed = changed[:: math.ceil(len(changed) / _MOST_PAIRS)]
        alike = defaultdict(list)
        for seen, _ in changed:
            alike[seen[0].shape].append(seen)
        columns = {shape: _Columns(rows) for shape, rows in alike.items()}
        wrong: list[Difference] = []
        for seen, line in changed:
            if self._is_wrong(seen, line, columns[seen[0].shape]):
                wrong.append((seen[0], line))
        return wrong

    def _is_wrong(self, seen: list[Line], line: Line, columns: "_Columns") -> bool:
        first = seen[0]
        shapes = {each.shape for each in seen}
        if len({len(shape) for shape in shapes}) > 1:
            return False
        if len(line.shape) != len(first.shape):
            return len(shapes) == 1 and self._is_reworded(first, line)
        is_reworded = is_far = False
        for place, (old, new) in enumerate(zip(first.tokens, line.tokens, strict=True)):
            varies = len({shape[place] for shape in shapes}) > 1
            if varies or (old.text, new.text) in self._versions:
                continue
            if old.is_number and new.is_number:
                if self._is_far(old, new, columns.spreads[place], columns.typical):
                    size = max(abs(old.value), columns.typical)
                    off = abs(new.value - old.value) / size if size else math.inf
                    is_far, self.worst = True, max(self.worst, math.inf if math.isnan(off) else off)
            elif old.text != new.text:
                is_reworded = True
        return (is_reworded and self._is_reworded(first, line)) or is_far

    def _is_reworded(self, old: Line, new: Line) -> bool:
        if self._tolerance.on_gpu and is_close_wording(old.text, new.text):
            return False
        self.worst = math.inf
        return True

    def _is_far(self, old: Token, new: Token, spread: float, typical: float) -> bool:
        if IGNORED in (old.text, new.text) or not math.isfinite(old.value) or math.isnan(spread):
            return False
        if not math.isfinite(new.value):
            return True
        size = max(abs(old.value), typical)
        may_be_a_clock = old.is_named(_OF_THE_MACHINE) or spread > _ROUNDING * size
        if may_be_a_clock and not old.is_named(_OF_THE_RESULT):
            return False
        are_integers = old.is_integer and new.is_integer
        if are_integers and not spread and self._tolerance.is_exact_for_integers:
            return old.text.lstrip("+") != new.text.lstrip("+")
        room = self._tolerance.allowance(size) + min(old.last_digit, new.last_digit)
        return abs(new.value - old.value) > room + SPREADS * spread


class _Columns:
    """The numbers of lines that have one shape, as the baseline's runs gave them."""

    def __init__(self, rows: Sequence[Sequence[Line]]) -> None:
        # The widest spread at each place, or NaN if a number there is not finite.
        self.spreads: dict[int, float] = defaultdict(float)
        sizes = []
        for seen in rows:
            for place, token in enumerate(seen[0].tokens):
                values = _numbers_at(place, seen)
                if not all(map(math.isfinite, values)):
                    self.spreads[place] = math.nan
                elif values:
                    self.spreads[place] = max(self.spreads[place], max(values) - min(values))
                    if values[0] and not token.is_integer:
                        sizes.append(abs(values[0]))
        # Near zero, a number's error comes from the sizes of the others.
        self.typical = sorted(sizes)[len(sizes) // 4] if sizes else 0.0


def _numbers_at(place: int, lines: Sequence[Line]) -> list[float]:
    tokens = [line.tokens[place] for line in lines if place < len(line.tokens)]
    return [token.value for token in tokens if token.is_number and token.text != IGNORED]


def _variation(runs: Sequence[Sequence[Line]]) -> int:
    """How many lines of the later runs differ from the first run's at the same place."""
    count = 0
    for run in runs[1:]:
        for old, new in zip(runs[0], run, strict=False):
            if old.text != new.text:
                count += 1
    return count


def _align(
    old: Sequence[Line], new: Sequence[Line], is_ragged: bool
) -> tuple[list[tuple[int, Line]], list[Difference]]:
    """Pairs new lines with the places of old ones, and lists the lines that were added or lost."""
    pairs: list[tuple[int, Line]] = []
    unpaired: list[Difference] = []
    for start, end, new_start, new_end in _blocks(old, new, is_ragged):
        if end - start == new_end - new_start:
            pairs += enumerate(new[new_start:new_end], start)
        else:
            unpaired += zip_longest(old[start:end], new[new_start:new_end])
    return pairs, unpaired


def _blocks(
    old: Sequence[Line], new: Sequence[Line], is_ragged: bool
) -> Iterator[tuple[int, int, int, int]]:
    """Cuts both texts into blocks that match: the start and end in `old`, and then in `new`."""
    if len(old) == len(new) and not is_ragged:
        yield 0, len(old), 0, len(new)
        return
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    old_end = len(old) - tail
    new_end = len(new) - tail
    yield 0, head, 0, head
    if max(old_end, new_end) - head > _MOST_ALIGNED:
        yield head, old_end, head, new_end
    else:
        old_shapes = [line.shape for line in old[head:old_end]]
        new_shapes = [line.shape for line in new[head:new_end]]
        matcher = SequenceMatcher(None, old_shapes, new_shapes, autojunk=False)
        for _, start, end, new_start, stop in matcher.get_opcodes():
            yield head + start, head + end, head + new_start, head + stop
    yield old_end, len(old), new_end, len(new)


def _common_start(old: Sequence[Line], new: Sequence[Line]) -> int:
    """How many lines are equal at the start of both."""
    for count, (one, other) in enumerate(zip(old, new, strict=False)):
        if one.text != other.text:
            return count
    return min(len(old), len(new))
