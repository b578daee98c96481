"""Robust estimates of log ratios, for all cases and metrics at once.

Each array has one column for each case and metric, and NaN where nothing was measured. A row is
the difference between two cells in one block, so whatever the machine did to both has cancelled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

TAIL = 0.005  # each side of the 99% interval
# Processes differ by 1% in ways that a few samples need not show; a difference holds two.
NOISE_FLOOR = 0.01 * np.sqrt(2)
_OUTLIER_SIGMAS = 4
# Past these shares, far values are how the case behaves, and count as its noise.
_MOST_OUTLIERS_OVERALL = 0.15
_SPARE_OUTLIERS = 2  # one process is in two pairs, however few the samples
_FEWEST_TO_TELL_OUTLIERS = 6
_MOST_OUTLIERS_IN_A_PAIR = 0.25
# Neighbouring pairs share a cell, so their residuals are not independent.
_SHARED_CELL_DISCOUNT = 0.72
_MOST_DEGREES = 200


def column_medians(values: Floats) -> Floats:
    if not len(values):
        return np.full(values.shape[1], np.nan)
    ordered = np.sort(values, axis=0)  # NaN goes last
    count = (values == values).sum(axis=0)
    columns = np.arange(values.shape[1])
    middle: Floats = (ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2
    return middle


class Differences:
    """log(after / before), one row for each block that held both cells."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        self.present = values == values
        self.count = self.present.sum(axis=0)
        self.median = column_medians(values)
        self.distance = np.abs(values - self.median)

    @cached_property
    def freedom(self) -> Floats:
        """Each value's share of the degrees of freedom."""
        shares: Floats = self.present * (1 - 1 / np.maximum(self.count, 1))
        return shares


@dataclass(frozen=True)
class Noise:
    sd: Floats
    wary_sd: Floats  # with each outlier counted as if it lay at the outlier distance
    degrees: Floats
    outlier_distance: Floats


def pool_noise(pairs: Sequence[Differences]) -> Noise:
    """The spread of a difference, pooled over pairs of versions, without outlier processes."""
    distance = np.concatenate([pair.distance for pair in pairs])
    freedom = np.concatenate([pair.freedom for pair in pairs])
    # The median's own zero says nothing about the spread.
    scaled = np.where(distance > 0, distance, np.nan) / np.sqrt(np.maximum(freedom, 0.5))
    limit = _OUTLIER_SIGMAS * np.fmax(1.4826 * column_medians(scaled), NOISE_FLOOR)
    outliers = (distance > limit).sum(axis=0)
    total = (freedom > 0).sum(axis=0)
    limit[outliers > _SPARE_OUTLIERS + _MOST_OUTLIERS_OVERALL * total] = np.inf
    limit[total < _FEWEST_TO_TELL_OUTLIERS] = np.inf
    kept = distance <= limit
    degrees = (freedom * kept).sum(axis=0)
    sd = np.sqrt((np.where(kept, distance, 0) ** 2).sum(axis=0) / np.maximum(degrees, 0.5))
    clipped = np.nansum(np.minimum(distance, limit) ** 2, axis=0)
    wary_sd = np.sqrt(clipped / np.maximum(freedom.sum(axis=0), 0.5))
    largest = np.max([pair.count for pair in pairs], axis=0) - 1
    shared = np.maximum(degrees * _SHARED_CELL_DISCOUNT, np.minimum(degrees, largest))
    return Noise(sd, np.maximum(sd, wary_sd), shared, limit)


@dataclass(frozen=True)
class Estimate:
    mean: Floats  # 0 where count is 0
    centre: Floats  # the median where the mean still holds outliers
    count: Floats  # of blocks
    error: Floats  # the standard error, as observed
    usual_error: Floats  # the same if this pair were no noisier than the others
    least_error: Floats  # the same at the noise floor; infinite where count is 0
    degrees: Floats

    def margin(self, tail: float = TAIL) -> Floats:
        """Half the width of the interval that leaves `tail` on each side."""
        degrees = np.minimum(self.degrees + 1e-6, _MOST_DEGREES).astype(int)
        observed = _t_quantiles(tail)[degrees] * self.error
        floored = np.maximum(observed, -NormalDist().inv_cdf(tail) * self.least_error)
        return np.where(degrees > 0, floored, np.inf)


def estimate(pair: Differences, noise: Noise) -> Estimate:
    kept = pair.distance <= noise.outlier_distance
    too_many = kept.sum(axis=0) < (1 - _MOST_OUTLIERS_IN_A_PAIR) * pair.count
    kept = np.where(too_many, pair.present, kept)
    count = kept.sum(axis=0).astype(float)
    divisor = np.maximum(count, 1)
    mean = np.where(kept, pair.values, 0).sum(axis=0) / divisor
    # One release may be more jittery than the rest, so the pair's own spread counts if larger.
    own = np.sqrt((np.where(kept, pair.values - mean, 0) ** 2).sum(axis=0) / divisor)
    root = np.sqrt(divisor)
    least = np.where(count > 0, NOISE_FLOOR / root, np.inf)
    usual = noise.sd / root
    centre = np.where(too_many, pair.median, mean)
    return Estimate(mean, centre, count, np.maximum(own / root, usual), usual, least, noise.degrees)


def narrower(direct: Estimate, to_before: Estimate, to_after: Estimate) -> Estimate:
    """For each column, the direct estimate or the one through a third cell."""
    least = np.hypot(to_before.least_error, to_after.least_error)
    through = least < direct.least_error
    return Estimate(
        np.where(through, to_after.mean - to_before.mean, direct.mean),
        np.where(through, to_after.centre - to_before.centre, direct.centre),
        np.where(through, np.minimum(to_before.count, to_after.count), direct.count),
        np.where(through, np.hypot(to_before.error, to_after.error), direct.error),
        np.where(
            through, np.hypot(to_before.usual_error, to_after.usual_error), direct.usual_error
        ),
        np.where(through, least, direct.least_error),
        direct.degrees,
    )


class Comparison:
    """The three answers: different, same within the threshold, or neither."""

    def __init__(self, estimate: Estimate, threshold: Floats) -> None:
        self.estimate, self.threshold = estimate, threshold
        self.mean, self.count = estimate.mean, estimate.count
        self.size = np.abs(self.mean)
        self.margin = estimate.margin()
        # One block cannot tell a change from an outlier.
        self.different: Mask = (self.count >= 2) & (self.size - self.margin > threshold)
        self.same: Mask = (self.count >= 2) & (self.size + self.margin < threshold)
        self.unresolved: Mask = ~(self.different | self.same)

    def certain(self, tail: float) -> Mask:
        """Different, and also away from zero at a level that allows for many tests."""
        return self.different & (self.count >= 3) & (self.size > self.estimate.margin(tail))

    @cached_property
    def excess(self) -> Floats:
        """How many standard errors the change lies past the threshold."""
        # An outlier widens the pair's own error, which must not make a change look harmless.
        error = np.maximum(self.estimate.usual_error, self.estimate.least_error)
        excess: Floats = (np.abs(self.estimate.centre) - self.threshold) / error
        return excess

    def suspect(self, errors: float) -> Mask:
        """Worth more samples."""
        return (self.excess > errors) & (self.count > 0)


@lru_cache(maxsize=256)
def _t_quantiles(tail: float) -> Floats:
    from scipy.special import stdtrit  # slow to import, and a Slurm job never needs it

    quantiles: Floats = -stdtrit(np.maximum(np.arange(_MOST_DEGREES + 1), 1), tail)
    return quantiles
