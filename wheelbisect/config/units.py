"""The units of the figures that a job reports, and whether more of each is better."""

import re

SECONDS = {
    **dict.fromkeys(["ns", "nsec", "nanosecond"], 1e-9),
    **dict.fromkeys(["us", "\u00b5s", "\u03bcs", "usec", "microsecond"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["m", "min", "minute"], 60),
    **dict.fromkeys(["h", "hour"], 3600),
}
_PREFIXES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "": 1}
_PREFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_NAMED_RATES = re.compile(r"(?i)[fqrt]ps|[kmg]?(hz|bps)|[kmgtp]?(fl)?ops")

# These match the words of a name, in lower case and with a space between.
_TIME_UNIT = r"[num]?s|[num]?secs?|(?:nano|micro|milli)?seconds?"
_PER_TIME = re.compile(rf"\b(?:(\w+) )?per ({_TIME_UNIT}|min|minute|hour)\b")
_IN_TIME = re.compile(rf"\b({_TIME_UNIT})\b")
_IN_BYTES = re.compile(r"\b(?:bytes?|([kmg]i?)b)\b")
_MORE_IS_BETTER = re.compile(r"\b(throughput|goodput|bandwidth|speed(up)?)\b")
_LESS_IS_BETTER = re.compile(
    r"\b(latenc(y|ies)|(run|wall)?times?|timings?|duration|elapsed|took|ttft|tpot|itl|e2el"
    r"|mem(ory)?|rss|vram)\b"
)
_PERCENTILE = re.compile(r"\b(p\d+|percentiles?)\b")  # which is of a latency, unless it says


def direction(unit: str) -> bool | None:
    """True for a rate, False for a time, and None for any other unit."""
    counted, per = _parse(unit)[1]
    if counted == "s":
        return None if per == "s" else False
    if per == "s" or _NAMED_RATES.fullmatch(unit):
        return True
    return None


def is_more_better(name: str, unit: str) -> bool | None:
    """By its unit, or else by its name. None if neither says."""
    by_unit, words = direction(unit), words_of(name)
    if by_unit is not None:
        return by_unit
    if _MORE_IS_BETTER.search(words):
        return True
    if is_size(unit) or _LESS_IS_BETTER.search(words) or _PERCENTILE.search(words):
        return False
    return None


def is_size(unit: str) -> bool:
    return _parse(unit)[1] in (("B", ""), ("byte", ""))


def unit_in(name: str) -> str:
    """The unit that a name such as `p99_ms` or `tokensPerSecond` spells out, or empty."""
    words = words_of(name)
    if rate := _PER_TIME.search(words):
        return f"{rate[1] or ''}/{_short(rate[2])}"
    if time := _IN_TIME.search(words):
        return _short(time[1])
    if size := _IN_BYTES.search(words):
        return f"{(size[1] or '').capitalize()}B"
    return next(filter(_NAMED_RATES.fullmatch, words.split()), "")


def words_of(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).replace("/", " per ")
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def convert(figure: float, unit: str, wanted: str) -> float | None:
    """None where the two units measure other things."""
    scale, kind = _parse(unit)
    other_scale, other_kind = _parse(wanted)
    if kind == other_kind:
        return figure * scale / other_scale
    if kind == other_kind[::-1]:
        return 1 / (figure * scale) / other_scale
    if any(per or counted in ("s", "B", "%") for counted, per in (kind, other_kind)):
        return None
    return figure  # the word after the number was no unit


def _short(time_unit: str) -> str:
    seconds, _ = _parse_one(time_unit)
    return next(name for name, each in SECONDS.items() if each == seconds and name != "m")


def _parse(unit: str) -> tuple[float, tuple[str, str]]:
    """A unit's size, and what it counts per what."""
    numerator, _, denominator = unit.partition("/")
    above, counted = _parse_one(numerator)
    below, per = _parse_one(denominator)
    return above / below, (counted, per)


def _parse_one(name: str) -> tuple[float, str]:
    if len(name) > 3:
        name = name.removesuffix("s")
    if name in SECONDS:
        return SECONDS[name], "s"
    prefix = max(filter(name.startswith, _PREFIXES), key=len)
    return _PREFIXES[prefix], name.removeprefix(prefix)
