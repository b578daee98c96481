"""Percentages, durations, days, sizes and counts as people type them."""

import re
from datetime import date, datetime

from wheelbisect.errors import BadInputError

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_UNIT = r"(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
_PART = rf"{_NUMBER}\s*{_UNIT}\s*"
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_LONGEST_SECONDS = 14 * 24 * 3600


def parse_percent(text: str, option: str) -> float:
    """`5%` as 0.05. The sign is required, since a bare 0.5 could mean a half or half a percent."""
    match = re.fullmatch(rf"{_NUMBER}\s*%", text.strip())
    if not match or float(match[1]) == 0:
        raise BadInputError(
            f"the {option} {text!r} is not a percentage above zero",
            "Write it with its sign, such as 5% or 0.5%.",
        )
    return float(match[1]) / 100


def parse_duration(text: str, option: str) -> float:
    """Seconds, from `90`, `90s`, `10m` or `1h30m`."""
    is_bare_number = re.fullmatch(_NUMBER, text.strip())
    seconds = _seconds(f"{text}s" if is_bare_number else text)
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise BadInputError(
            f"the {option} {text!r} is not a duration above zero and up to 14 days",
            "Write seconds, or add a unit: 90, 10m, 1h30m.",
        )
    return seconds


def parse_age(text: str) -> float:
    """Seconds, from `12h` or `30d`.

    The unit is required, since a bare 30 read as seconds would delete what was meant to stay.
    """
    seconds = _seconds(text)
    if not seconds:
        raise BadInputError(
            f"{text!r} is not an age above zero, with its unit", "Write 12h or 30d."
        )
    return seconds


def parse_day(text: str, option: str) -> date:
    try:
        return datetime.strptime(re.sub("[/.]", "-", text), "%Y-%m-%d").date()
    except ValueError:
        raise BadInputError(
            f"--{option} {text!r} is not a day", "For example: 2025-05-01"
        ) from None


def parse_size(text: str, option: str) -> int:
    """Bytes, from `20GiB`. `G` and `GiB` are binary, as in du, and `GB` is decimal."""
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgt])(i?b)?|0", text.strip().lower()[:40])
    if not match:
        raise BadInputError(f"{option} {text!r} is not a size with its unit", "For example: 20GiB")
    number, prefix, ending = match.groups()
    if not number:  # a bare 0
        return 0
    base = 1000 if ending == "b" else 1024
    power = "kmgt".index(prefix) + 1
    return int(float(number) * base**power)


def parse_count(text: str, option: str, most: int) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not 1 <= int(text) <= most:
        raise BadInputError(f"{option} {text!r} is not a number from 1 to {most}")
    return int(text)


def _seconds(text: str) -> float:
    spelled = text.strip().lower()
    parts = re.findall(_PART, spelled) if re.fullmatch(f"(?:{_PART})+", spelled) else []
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in parts)
