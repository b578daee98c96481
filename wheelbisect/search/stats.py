"""The one test: a confidence interval for a log ratio that may be looked at after every round.

Each array has one column for each case and metric, and NaN where nothing was measured. A row is
log(cell / reference) in one round, so whatever the machine did to both has cancelled.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

TAIL = 0.005  # each side of the 99% interval
MOST_ROUNDS = 100
# Pocock's correction: so many looks cross a bound less than 25 times as often as one look does.
LOOKS = 25
NOISE_FLOOR = 0.01  # ratios differ by this much in ways that a few rounds need not show
_ROUNDS_A_TRIM = 7  # of so many rounds, the highest and the lowest are set aside
_MOST_DEGREES = 200


def rounds_to_next_look(taken: float) -> int:
    """One more says little once there are many, and working it all out again takes time."""
    return max(min(int(taken) // 4, MOST_ROUNDS - int(taken)), 1)


class Summary(NamedTuple):
    """Yuen's trimmed mean, so that a disturbed process costs a few rounds and not the answer."""

    mean: Floats  # 0 where count is 0
    rounds: Floats
    variance: Floats  # of one round
    degrees: Floats
    numbers: list[int]  # of the rounds
    residuals: Floats  # one row for each of them


def summarise(ratios: Mapping[int, Floats]) -> Summary:
    rows = np.array([*ratios.values()])
    ordered, present = np.sort(rows, axis=0), rows == rows  # NaN goes last
    count = present.sum(axis=0)
    trimmed, columns = count // _ROUNDS_A_TRIM, np.arange(rows.shape[1])
    low, high = ordered[trimmed, columns], ordered[count - 1 - trimmed, columns]
    clipped = np.where(present, np.clip(rows, low, high), 0)
    total, kept = clipped.sum(axis=0), np.maximum(count - 2 * trimmed, 1)
    residuals = np.where(present, clipped - total / np.maximum(count, 1), np.nan)
    mean = (total - np.where(trimmed > 0, trimmed * (low + high), 0)) / kept
    variance = np.nansum(residuals**2, axis=0) * count / (kept * np.maximum(kept - 1, 1))
    return Summary(mean, count.astype(float), variance, kept - 1.0, list(ratios), residuals)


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
    error: Floats  # the standard error, by the pooled variance
    degrees: Floats
    least_error: Floats  # by the cell's own variance, or the noise floor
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
        return _margin(self.count, self.error, self.degrees, self.least_error, tail)


def compare(
    summaries: Sequence[Summary], thresholds: Floats, usual: Floats | None = None
) -> Comparison:
    """Of cells against one reference. They pool their variance.

    One that is far from the reference does other work, whose noise says nothing of the others'.
    Until rounds show the noise, it is guessed to be `usual`, or else the threshold.
    """
    mean, count, variance, degrees = np.array([each[:4] for each in summaries]).transpose(1, 0, 2)
    is_near = np.abs(mean) < 2 * thresholds
    shared = (degrees * is_near).sum(axis=0)
    pooled = (degrees * is_near * variance).sum(axis=0) / np.maximum(shared, 1)
    pooled *= _without_reference(summaries, is_near)
    is_pooled = is_near | (variance < pooled)
    used, degrees = np.where(is_pooled, pooled, variance), np.where(is_pooled, shared, degrees)
    own, rounds = np.maximum(variance, NOISE_FLOOR**2), np.maximum(count, 1)
    prior = ((thresholds if usual is None else usual) ** 2 + degrees * used) / (1 + degrees)
    error, least, guess = (np.sqrt(each / rounds) for each in (used, own, np.maximum(own, prior)))
    margin = _margin(count, error, degrees, least, TAIL)
    return Comparison(mean, count, error, degrees, least, thresholds, margin, guess)


def _without_reference(summaries: Sequence[Summary], is_near: Mask) -> Floats:
    """Corrects the pooled variance, in which the reference's noise counts once for each cell.

    This takes each round's mean out of the residuals, as a two-way analysis of variance does.
    """
    if len(summaries) == 1:
        return np.ones(is_near.shape[1])
    last = max(max(each.numbers) for each in summaries)
    sums, counts = np.zeros((2, last + 1, is_near.shape[1]))
    squares = np.full(is_near.shape[1], 1e-30)
    for each, near in zip(summaries, is_near, strict=True):
        present = near & (each.residuals == each.residuals)
        residuals = np.where(present, each.residuals, 0)
        sums[each.numbers] += residuals
        counts[each.numbers] += present
        squares += (residuals**2).sum(axis=0)
    factor: Floats = 2 * (1 - (sums**2 / (counts + 1)).sum(axis=0) / squares)
    return factor


def _margin(count: Floats, error: Floats, degrees: Floats, least: Floats, tail: float) -> Floats:
    """One round cannot tell a change from a disturbed process."""
    quantiles = _t_quantiles(tail / LOOKS)
    observed = quantiles[np.minimum(degrees, _MOST_DEGREES).astype(int)] * error
    return np.where(count >= 2, np.maximum(observed, quantiles[-1] * least), np.inf)


@lru_cache(maxsize=256)
def _t_quantiles(tail: float) -> Floats:
    from scipy.special import stdtrit  # slow to import, and a Slurm job never needs it

    quantiles: Floats = -stdtrit(np.maximum(np.arange(_MOST_DEGREES + 1), 1), tail)
    return quantiles
