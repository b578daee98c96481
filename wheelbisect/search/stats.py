"""Confidence intervals for log ratios, which may be looked at after every round.

Each array has one column for each case and metric, and NaN where nothing was measured. A ratio is
of two processes of one round, so whatever the machine did to both has cancelled.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wheelbisect.policy import Policy

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_DEVIATION_A_MEDIAN = 1.48  # a normal standard deviation, in medians of the absolute value


class Summary(NamedTuple):
    """Yuen's trimmed mean, so that a disturbed process costs a few rounds and not the answer."""

    mean: Floats  # 0 where count is 0
    count: Floats  # type: ignore[assignment]
    variance: Floats  # of one round
    degrees: Floats
    rounds: list[int]  # their numbers
    residuals: Floats  # one row for each of them


def summarise(ratios: Mapping[int, Floats], policy: Policy) -> Summary:
    rows = np.array([*ratios.values()])
    present = ~np.isnan(rows)
    count = present.sum(axis=0)
    trimmed = count // policy.rounds_a_trim
    ordered, columns = np.sort(rows, axis=0), np.arange(rows.shape[1])  # NaN goes last
    low, high = ordered[trimmed, columns], ordered[count - 1 - trimmed, columns]
    clipped = np.where(present, np.clip(rows, low, high), 0)
    total, kept = clipped.sum(axis=0), np.maximum(count - 2 * trimmed, 1)
    mean = (total - np.where(trimmed > 0, trimmed * (low + high), 0)) / kept
    residuals = np.where(present, clipped - total / np.maximum(count, 1), np.nan)
    variance = np.nansum(residuals**2, axis=0) * count / (kept * np.maximum(kept - 1, 1))
    return Summary(mean, count.astype(float), variance, kept - 1.0, list(ratios), residuals)


def column_medians(rows: Floats) -> Floats:
    ordered, count = np.sort(rows, axis=0), (~np.isnan(rows)).sum(axis=0)
    columns = np.arange(rows.shape[1])
    middle: Floats = (ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2
    return middle


@dataclass(frozen=True)
class Comparison:
    """Log ratios with their intervals: one row for each pair of cells, or just one pair's."""

    mean: Floats
    count: Floats
    threshold: Floats
    margin: Floats  # half the width of the interval that decides
    shown_margin: Floats  # and of the one that is reported
    noise: Floats  # the variance of one round, by all that is known
    degrees: Floats  # of freedom, of that
    # A standard error to steer the search by, also where there are too few rounds to know it.
    error: Floats

    def __getitem__(self, row: int) -> "Comparison":
        return Comparison(*(each[row] for each in vars(self).values()))

    @property
    def differs(self) -> Mask:
        """Beyond the threshold. A close call goes by its mean, once known to half the threshold."""
        size = np.abs(self.mean)
        is_close_call = (size > self.threshold) & (self.margin < self.threshold / 2)
        return (size - self.margin > self.threshold) | is_close_call


def compare(
    summaries: Sequence[Summary], cells: int, thresholds: Floats, usual: Floats, policy: Policy
) -> Comparison:
    """The first `cells` summaries are against one reference, and the rest of any two cells.

    Until rounds show the noise, its standard deviation is guessed to be `usual`.
    """
    mean, count, variance, degrees = np.array([each[:4] for each in summaries]).transpose(1, 0, 2)
    is_far = np.abs(mean) >= policy.far * thresholds

    # Cells near the reference do the same work as it does, and so share one noise.
    is_near = ~is_far[:cells]
    near_degrees = (degrees[:cells] * is_near).sum(axis=0)
    near = (degrees * variance)[:cells].sum(axis=0, where=is_near) / np.maximum(near_degrees, 1)
    near *= _without_reference(summaries[:cells], is_near)
    unshared = np.maximum(degrees - near_degrees, 0)
    near_noise = _pool(near, near_degrees, variance, unshared)

    # Where they have had too few rounds for any interval, the row with the most lends to them.
    columns = np.arange(mean.shape[1])
    others = np.vstack([degrees[:cells] * ~is_near, degrees[cells:]])
    lender = np.argmax(others, axis=0)
    lent = np.clip(policy.borrowed_degrees - near_degrees - unshared, 0, others[lender, columns])
    lent[near_degrees + unshared >= policy.fewest_rounds] = 0
    lent[cells:] = 0
    pooled = _pool(near_noise, near_degrees + unshared, variance[lender, columns], lent)
    near_noise = np.maximum(near_noise, pooled)

    # A far one has a noise of its own. It borrows from the far row with the most rounds, which is
    # mostly a confirmed step, and a little from the near ones.
    lender = np.argmax(degrees * is_far, axis=0)
    far_degrees = np.maximum(degrees[lender, columns], degrees)
    far = _pool(variance[lender, columns], far_degrees - degrees, variance, degrees)
    borrowed = np.minimum(near_degrees, policy.borrowed_degrees)
    far_noise = np.maximum(far, _pool(far, far_degrees, near, borrowed))

    noise = np.where(is_far, far_noise, near_noise)
    degrees = np.where(is_far, far_degrees + borrowed, near_degrees + unshared + lent)
    least = np.maximum(variance, policy.noise_floor**2)
    guessed = np.maximum(least, _pool(usual**2, np.ones_like(degrees), noise, degrees))
    error = np.sqrt(guessed / np.maximum(count, 1))
    margin = _margin(count, noise, degrees, least, _tails(policy.tail, count, policy))
    # No look at a ratio far from the threshold was close, so its interval needs no allowance.
    plain = _margin(count, noise, degrees, least, np.full(count.shape, policy.tail))
    shown = np.where(is_far & (np.abs(mean) - margin > thresholds), plain, margin)
    return Comparison(mean, count, thresholds, margin, shown, noise, degrees, error)


def fresh_margin(fresh: Summary, known: Comparison, tail: float, policy: Policy) -> Floats:
    """For the mean of fresh rounds alone, with the noise that all rounds have shown.

    Earlier samples may be forks of one server, and so more alike than fresh ones. They can only
    raise the noise, and lend it a few degrees of freedom.
    """
    noise = np.maximum(fresh.variance, known.noise)
    degrees = np.minimum(known.degrees, fresh.degrees + policy.borrowed_degrees)
    least = np.full_like(noise, policy.noise_floor**2)
    return _margin(fresh.count, noise, degrees, least, _tails(tail, fresh.count, policy))


def margin_among_many(fresh: Summary, known: Floats, tail: float, policy: Policy) -> Floats:
    """For many columns that have few rounds each, and lend each other a few degrees of freedom.

    What they lend is the variance of the noisier among them, or the one that is `known`.
    """
    measured = fresh.variance[fresh.degrees > 0]
    usual = np.maximum(known, np.quantile(measured, 0.75) if measured.size else 0)
    borrowed = np.full_like(usual, policy.borrowed_degrees)
    noise = np.maximum(fresh.variance, _pool(fresh.variance, fresh.degrees, usual, borrowed))
    least = np.full_like(noise, policy.noise_floor**2)
    tails = _tails(tail, fresh.count, policy)
    return _margin(fresh.count, noise, fresh.degrees + borrowed, least, tails)


def variance_of_gaps(rows: Floats) -> Floats:
    """Of the difference between neighbouring rows, without the few gaps that are real steps."""
    gaps = np.nan_to_num(column_medians(np.abs(np.diff(rows, axis=0))))
    return (gaps * _DEVIATION_A_MEDIAN) ** 2


def fisher(failures: int, runs: int, other_failures: int, other_runs: int) -> float:
    """The chance that so many of all failures fall on the first side, if both fail as often."""
    total = failures + other_failures
    ways = 0
    for here in range(failures, total + 1):
        ways += math.comb(runs, here) * math.comb(other_runs, total - here)
    return ways / math.comb(runs + other_runs, total)


def _pool(one: Floats, degrees: Floats, other: Floats, other_degrees: Floats) -> Floats:
    pooled: Floats = (one * degrees + other * other_degrees) / np.maximum(
        degrees + other_degrees, 1
    )
    return pooled


def _without_reference(summaries: Sequence[Summary], is_near: Mask) -> Floats:
    """Corrects the pooled variance, in which the reference's noise counts once for each cell.

    This takes each round's mean out of the residuals, as a two-way analysis of variance does.
    """
    last = max(max(each.rounds) for each in summaries)
    sums, counts = np.zeros((2, last + 1, is_near.shape[1]))
    squares = np.full(is_near.shape[1], 1e-30)
    for each, near in zip(summaries, is_near, strict=True):
        present = near & ~np.isnan(each.residuals)
        residuals = np.where(present, each.residuals, 0)
        sums[each.rounds] += residuals
        counts[each.rounds] += present
        squares += (residuals**2).sum(axis=0)
    factor: Floats = 2 * (1 - (sums**2 / (counts + 1)).sum(axis=0) / squares)
    return factor


def _tails(tail: float, count: Floats, policy: Policy) -> Floats:
    """For one look among many."""
    return tail / (policy.looks * np.sqrt(np.maximum(count, 1)))


def _margin(count: Floats, noise: Floats, degrees: Floats, least: Floats, tails: Floats) -> Floats:
    """Student's bound on the `noise`, and at least the normal one on the variance `least`."""
    from scipy.special import ndtri, stdtrit  # slow to import, and a Slurm job never needs it

    # One round cannot tell a change from a disturbed process.
    known = count >= 2
    rounds, tails = count[known], tails[known]
    student = -stdtrit(np.maximum(degrees[known], 1), tails) * np.sqrt(noise[known])
    normal = -ndtri(tails) * np.sqrt(least[known])
    margin = np.full(count.shape, np.inf)
    margin[known] = np.maximum(student, normal) / np.sqrt(rounds)
    return margin
