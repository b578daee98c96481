"""How figures are stored in a result."""

import math


def rounded(number: float) -> float:
    return float(f"{number:.6g}")


def ratio_interval(low: float, high: float) -> tuple[float, float] | None:
    """From logs. None where the interval is too wide to mean anything."""
    return (rounded(math.exp(low)), rounded(math.exp(high))) if high - low < 30 else None
