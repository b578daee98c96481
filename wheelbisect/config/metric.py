"""`--metric`: reads a figure from the job's output."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from wheelbisect.config import units
from wheelbisect.errors import BadInputError
from wheelbisect.redact import redact, redact_job_text

EXAMPLE = r"Put one group around the number: --metric 'step time: ([\d.]+)'"
_LONGEST_LINE = 120

_THOUSANDS = r"[1-9]\d{0,2}(?:[,_'\u00a0\u202f]\d{3})+(?:\.\d+)?(?!\d)"
# What a pattern that was written for plain digits would read in part, or pass over.
_UNUSUAL = rf"(?<![\d.])(?:{_THOUSANDS}|\d*\.?\d+[eE][-+]?\d+)|-?\b(?i:nan|inf(?:inity)?)\b"
_AMBIGUOUS = re.compile(r"\d+(\.\d{3})*,\d+|\d+(,\d\d)+,\d{3}(\.\d+)?|(\d+:)+\d\d(\.\d+)?")
_PIECES_OF_A_PATTERN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\(\?P<\w+>|\(\?|[()]", re.DOTALL)

_TIME = "|".join(sorted(units.SECONDS, key=len, reverse=True))
_UNIT = re.compile(r"(?: ?(?:±|\+/?-) ?[\d.]+)? ?((?:[kKMG] )?[^\W\d_]+(?:/[^\W\d_]+)?|%)")
_UNIT_IN_A_HEADING = re.compile(rf"[(\[](?:\w+ in )?({_TIME})[)\]]")
_SPELLED_RATE = re.compile(rf" ?([^\W\d_]+) ?(?:/| per ) ?({_TIME})\b")
_RATE_AS_A_LABEL = re.compile(
    r"(?i)(?:(?:[/_ ]per[_ ]|(?<=\w)/)(?:s|sec|second)|throughput"
    r"|(?<![a-z])(?:[fqrt]ps|[gt]?flops))[^\w\n]*$"
)
_RATE = re.compile(r"(?<!\\)\b([a-z]+)\\?/s\b|(?<!\\)\bs\\?/([a-z]+)\b")


class OtherUnitError(ValueError):
    """The job printed its figure, but not in a unit that the pattern takes."""


@dataclass(frozen=True)
class Reading:
    """A figure that a job printed, with its unit and its line."""

    cost: float  # inverted by --higher-is-better, as the journal keeps it
    unit: str
    line: str


@dataclass(frozen=True)
class FigureRule:
    """How to find a figure in a job's output, and which direction is better."""

    pattern: re.Pattern[str]
    higher_is_better: bool

    def read(self, output: str) -> Reading:
        """Reads the figure at the pattern's last match."""
        matches = list(self.widened.finditer(output))
        if not matches:
            if other := self._in_any_time_unit.search(output):
                raise OtherUnitError(
                    f"it printed {_line(output, other)!r}, in another unit than --metric takes."
                    " Leave the unit out of the pattern"
                )
            raise ValueError(
                f"the job printed nothing that matches --metric {self.pattern.pattern}"
            )
        text, end = _whole_number(output, matches[-1])
        line = _line(output, matches[-1])
        number = re.sub(r"[^\d.]", "", text) if re.fullmatch(_THOUSANDS, text) else text
        try:
            figure = float(number)
        except ValueError:
            shown = redact_job_text(text)[:_LONGEST_LINE]
            raise ValueError(f"--metric matched {shown!r}, which is not a number") from None
        if not 0 < figure < math.inf:
            raise ValueError(f"--metric matched {text[:80]}, and a ratio needs a figure above zero")
        cost = 1 / figure if self.higher_is_better else figure
        return Reading(cost, _unit(output, end - len(text), end), line)

    def is_rate(self, unit: str) -> bool:
        """Whether more of this unit is better. The flag decides only where the unit does not."""
        by_unit = units.direction(unit)
        if by_unit is None:
            return self.higher_is_better
        # tqdm turns a rate round by itself, so the unit in the pattern is the one that was meant.
        if self.higher_is_better and not by_unit and not units.direction(self.written_unit):
            raise BadInputError(
                f"--higher-is-better disagrees with --metric, whose figure is a time, in {unit}",
                "Leave out --higher-is-better.",
            )
        return by_unit

    @property
    def written_unit(self) -> str:
        """The unit that the pattern spells out after its number, if any."""
        after = re.sub(r"\\s[*+?]?", " ", self._parts[2][1:]).replace("\\/", "/")
        return _unit(after, 0, 0)

    @property
    def label(self) -> str:
        """The words that the pattern spells out before its number, or else after it."""
        before, _, after = (
            re.sub(r"\(\?\w*:?|\\[a-zA-Z]|\[.*?\]|\{.*?\}", " ", p) for p in self._parts
        )
        return " ".join(re.findall(r"\w[\w/]*", before) or re.findall(r"\w[\w/]*", after))

    @cached_property
    def _parts(self) -> tuple[str, str, str]:
        """The pattern before its group, in it, and after it."""
        source = self.pattern.pattern
        opened = []
        for piece in _PIECES_OF_A_PATTERN.finditer(source):
            if piece[0].startswith("("):
                opened.append(piece)
            elif piece[0] == ")" and opened:
                start = opened.pop()
                if start[0] != "(?":  # so it captures
                    inside = source[start.end() : piece.start()]
                    return source[: start.end()], inside, source[piece.start() :]
        flags, rest = re.split(r"(?!\(\?[a-z]+\))(?:^|(?<=\)))", source, maxsplit=1)
        return f"{flags}(", rest, ")"

    @cached_property
    def widened(self) -> re.Pattern[str]:
        """The pattern, widened to unusual numbers and to `s/it`, which tqdm prints for `it/s`."""
        before, number, after = self._parts
        after = _RATE.sub(lambda rate: "(?:{0}/s|s/{0})".format(rate[1] or rate[2]), after)
        return self._compile(f"{before}{_UNUSUAL}|{number}{after}")

    @cached_property
    def _in_any_time_unit(self) -> re.Pattern[str]:
        before, number, after = self._parts
        after = re.sub(rf"(?<![\\\w])(?:{_TIME})\b", f"(?:{_TIME})\\\\b", after, count=1)
        return self._compile(f"{before}{number}{after}")

    def _compile(self, source: str) -> re.Pattern[str]:
        try:
            return re.compile(source, self.pattern.flags)
        except re.error:  # a look-behind, say, takes no other width
            return self.pattern


def _whole_number(output: str, match: re.Match[str]) -> tuple[str, int]:
    """The matched number and its end, extended on each side that the pattern leaves open."""
    start, end = match.span(match.re.groups)
    found = output[start:end]
    end = start + len(found.rstrip().rstrip(".,"))
    start += len(found) - len(found.lstrip())
    left = right = ""
    if start == match.start():
        left = output[max(start - 40, 0) : start]
    if start + len(found) >= match.end():
        right = output[end : end + 40]
    for run in (r"[\d.,:]", r"[\d.]"):
        before = re.search(rf"((?<![\w-])-)?(\d{run}*)?$", left)
        after = re.match(rf"({run}*\d)?", right)
        assert before and after
        text = before[0] + output[start:end] + after[0]
        if _AMBIGUOUS.fullmatch(text):
            break
    return text, end + len(after[0] if after else "")


def _line(output: str, match: re.Match[str]) -> str:
    """The part of the match's line around its number, masked."""
    start = match.start(match.re.groups)
    before = output[:start].rpartition("\n")[2]
    after = output[start:].partition("\n")[0]
    line = " ".join(redact_job_text(before + after).split())
    first = max(min(len(before) - _LONGEST_LINE // 2, len(line) - _LONGEST_LINE), 0)
    return line[first : first + _LONGEST_LINE]


def _unit(output: str, start: int, end: int) -> str:
    """The number's unit: after it, or else in a rate's name before it, or in a table's heading."""
    if spelled := _SPELLED_RATE.match(output, end):
        return redact(f"{spelled[1]}/{spelled[2]}")
    found = _UNIT.match(output, end)
    unit = redact(found[1].replace(" ", "")) if found else ""
    if units.direction(unit) is None and _RATE_AS_A_LABEL.search(
        output[max(start - 40, 0) : start]
    ):
        return "/s"
    if unit:
        return unit
    paragraph = output[:end].rpartition("\n\n")[2]
    headings: list[str] = _UNIT_IN_A_HEADING.findall(paragraph)
    return headings[-1] if headings else ""


def parse_figure_rules(
    patterns: Sequence[str], higher_is_better: bool, must_name: bool = False
) -> dict[str, FigureRule]:
    """A rule for each figure, by its name."""
    rules = []
    for pattern in dict.fromkeys(patterns):
        for compiled in _one_for_each_group(pattern):
            rules.append(FigureRule(compiled, higher_is_better))
    found: dict[str, FigureRule] = {}
    for rule in rules:
        name = next(iter(rule.pattern.groupindex), "")
        if not name and (must_name or len(rules) > 1):
            name = rule.label
        if name in found or (not name and (must_name or len(rules) > 1)):
            raise BadInputError(
                f"--metric {rule.pattern.pattern} needs a name of its own",
                r"Name its group: --metric 'p99: (?P<p99>[\d.]+)'",
            )
        found[name] = rule
    return found


def _one_for_each_group(pattern: str) -> Iterator[re.Pattern[str]]:
    if not pattern.strip():
        raise BadInputError("--metric is empty", EXAMPLE)
    try:
        compiled = re.compile(pattern, re.MULTILINE)
        if compiled.groups > max(len(compiled.groupindex), 1):
            tip = (
                f"{EXAMPLE}\nName each figure's as (?P<NAME>...), and write the others as (?:...)."
            )
            raise BadInputError(f"--metric has {compiled.groups} groups", tip)
        for name in compiled.groupindex or [""]:
            yield re.compile(re.sub(rf"\(\?P<(?!{name}>)\w+>", "(?:", pattern), re.MULTILINE)
    except re.error as error:
        raise BadInputError(f"--metric is no regular expression: {error}", EXAMPLE) from None
