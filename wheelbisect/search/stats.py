"""The one test: a confidence interval for a log ratio that may be looked at after every round.

Each array has one column for each case and metric, and NaN where nothing was measured. A row is
log(cell / reference) in one round, so whatever the machine did to both has cancelled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

TAIL = 0.005  # each side of the 99% interval
MOST_ROUNDS = 64
# Pocock's correction: so many looks cross a bound less than 20 times as often as one look does.
LOOKS = 20
NOISE_FLOOR = 0.01  # ratios differ by this much in ways that a few rounds need not show
_ROUNDS_A_TRIM = 7  # of so many rounds, the highest and the lowest are set aside
_MOST_DEGREES = 200


class Summary(NamedTuple):
    """Yuen's trimmed mean, so that a disturbed process costs a few rounds and not the answer."""

    mean: Floats  # 0 where count is 0
    rounds: Floats
    variance: Floats  # of one round
    degrees: Floats


def summarise(rows: Floats) -> Summary:
    ordered = np.sort(rows, axis=0)  # NaN goes last
    present = ordered == ordered
    count = present.sum(axis=0)
    trimmed, columns = count // _ROUNDS_A_TRIM, np.arange(rows.shape[1])
    low, high = ordered[trimmed, columns], ordered[count - 1 - trimmed, columns]
    clipped = np.where(present, np.clip(ordered, low, high), 0)
    total, kept = clipped.sum(axis=0), np.maximum(count - 2 * trimmed, 1)
    squares = (present * (clipped - total / np.maximum(count, 1)) ** 2).sum(axis=0)
    mean = (total - np.where(trimmed > 0, trimmed * (low + high), 0)) / kept
    variance = squares * count / (kept * np.maximum(kept - 1, 1))
    return Summary(mean, count.astype(float), variance, kept - 1.0)


def column_medians(rows: Floats) -> Floats:
    ordered, count = np.sort(rows, axis=0), (rows == rows).sum(axis=0)
    columns = np.arange(rows.shape[1])
    middle: Floats = (ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2
    return middle


@dataclass(frozen=True)
class Comparison:
    """One row for each cell, or just one cell's."""

    mean: Floats
    count: Floats
    error: Floats  # the standard error
    degrees: Floats
    threshold: Floats
    margin: Floats  # half the width of the interval
    # A standard error for steering the search, also where there are too few rounds to know it.
    guess: Floats

    def __getitem__(self, row: int) -> "Comparison":
        return Comparison(*(each[row] for each in vars(self).values()))

    @property
    def different(self) -> Mask:
        """Beyond the threshold. A close call goes by its mean, once known to half the threshold."""
        size = np.abs(self.mean)
        is_close_call = (size > self.threshold) & (self.margin < self.threshold / 2)
        return (size - self.margin > self.threshold) | is_close_call

    @property
    def same(self) -> Mask:
        return np.abs(self.mean) + self.margin < self.threshold

    @property
    def not_worse(self) -> Mask:
        return self.mean + self.margin < self.threshold

    def margin_at(self, tail: float) -> Floats:
        return _margin(self.error, self.count, self.degrees, tail)


def compare(summaries: Sequence[Summary], thresholds: Floats) -> Comparison:
    """Of cells against one reference. They pool their variance, unless a cell's own is larger.

    One that is far from the reference does other work, whose noise says nothing of the others'.
    """
    mean, count, variance, degrees = np.array(summaries).transpose(1, 0, 2)
    is_near = np.abs(mean) < 2 * thresholds
    weights = degrees * is_near
    total, cells = weights.sum(axis=0), (weights > 0).sum(axis=0)
    pooled = (weights * variance).sum(axis=0) / np.maximum(total, 1)
    # Satterthwaite's degrees of freedom, for ratios that share their reference.
    shared = total / (1 + np.maximum(cells - 1, 0) / 4)
    shared = np.maximum(shared * (is_near | (variance <= pooled)), degrees)
    rounds = np.maximum(count, 1)
    error = np.sqrt(np.maximum(variance, pooled) / rounds)
    prior = (thresholds**2 + shared * np.maximum(variance, pooled)) / (1 + shared)
    guess = np.sqrt(np.maximum(np.maximum(variance, prior), NOISE_FLOOR**2) / rounds)
    margin = _margin(error, count, shared, TAIL)
    return Comparison(mean, count, error, shared, thresholds, margin, guess)


def _margin(error: Floats, count: Floats, degrees: Floats, tail: float) -> Floats:
    """One round cannot tell a change from a disturbed process."""
    observed = _t_quantiles(tail / LOOKS)[np.minimum(degrees, _MOST_DEGREES).astype(int)] * error
    least = -NormalDist().inv_cdf(tail / LOOKS) * NOISE_FLOOR / np.sqrt(np.maximum(count, 1))
    return np.where(count >= 2, np.maximum(observed, least), np.inf)


@lru_cache(maxsize=256)
def _t_quantiles(tail: float) -> Floats:
    from scipy.special import stdtrit  # slow to import, and a Slurm job never needs it

    quantiles: Floats = -stdtrit(np.maximum(np.arange(_MOST_DEGREES + 1), 1), tail)
    return quantiles
