"""Percentages and durations as people type them."""

import re

from wheelbisect.errors import BadInputError

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_PART = rf"{_NUMBER}\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
_SECONDS = {"h": 3600, "m": 60, "s": 1}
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
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    parts = re.findall(_PART, spelled) if re.fullmatch(f"(?:{_PART})+", spelled) else []
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in parts)
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise BadInputError(
            f"the {option} {text!r} is not a duration above zero and up to 14 days",
            "Write seconds, or add a unit: 90, 10m, 1h30m.",
        )
    return seconds
