"""The layout of the statistics' arrays: one column for each metric of each case."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from wheelbisect.model import IMPORT, METRICS, CaseResult, Metric, Question
from wheelbisect.policy import Policy
from wheelbisect.search.stats import Floats, Mask


class Columns:
    def __init__(self, question: Question, policy: Policy) -> None:
        self._policy = policy
        self.cases = list(question.cases)
        if question.times_import:
            self.cases.append(IMPORT)
        self.names = [(case, metric) for metric in METRICS for case in self.cases]
        self.index = {name: column for column, name in enumerate(self.names)}
        metrics = np.repeat(METRICS, len(self.cases))
        self.steady, self.first, self.cold, self.memory = (metrics == each for each in METRICS)
        self.startup: Mask = self.first | self.cold
        self.imports = self.of_cases([IMPORT] if question.times_import else [])
        # Those that have a figure at all.
        self.timed: Mask = np.array([m in question.metrics_of(c) for c, m in self.names])

        shares = np.where(self.steady, policy.threshold, policy.other_threshold)
        self._thresholds = np.log1p(shares)
        self._least = np.where(self.steady, policy.least_call_seconds, policy.least_start_seconds)
        self._least[self.memory] = policy.least_bytes
        self._least[self.imports] = policy.least_import_seconds
        self._least[self.steady & self.of_cases(question.commands)] = 0  # it may be in any unit
        # Some figures move by far less than what counts as a change.
        self._jitter = np.where(self.memory, policy.memory_noise, self._least)
        self._least[self.cold & self.of_cases(question.job_calls)] = policy.least_plan_seconds

    def none(self) -> Mask:
        return np.zeros(len(self.names), dtype=bool)

    def blank(self) -> Floats:
        return np.full(len(self.names), math.nan)

    def mask(self, columns: Sequence[int]) -> Mask:
        mask = self.none()
        mask[list(columns)] = True
        return mask

    def of_cases(self, cases: Iterable[str]) -> Mask:
        mask = self.none()
        for case in cases:
            mask[self.index[case, "steady"] :: len(self.cases)] = True
        return mask

    def cases_in(self, mask: Mask) -> list[str]:
        chosen = mask.reshape(len(METRICS), -1).sum(axis=0) > 0
        return [self.cases[number] for number in indices(chosen)]

    def thresholds(self, levels: Floats) -> Floats:
        """In logs, for figures whose own logs are `levels`."""
        return self._at_least(self._least, levels)

    def usual_noise(self, levels: Floats) -> Floats:
        """A first guess, in logs."""
        guess = self._at_least(self._jitter, levels)
        return np.where(self.steady, self._policy.first_guess, guess)

    def _at_least(self, amounts: Floats, levels: Floats) -> Floats:
        """Each column's threshold, or the log ratio that its amount would add, if that is more."""
        found: Floats = np.fmax(self._thresholds, np.log1p(amounts * np.exp(-levels)))
        return found

    def write(self, row: Floats, case: str, result: CaseResult) -> None:
        """Puts the logs of a case's figures into a row."""
        for metric, figure in result.figures.items():
            self.write_figure(row, case, metric, figure)

    def write_figure(self, row: Floats, case: str, metric: Metric, figure: float) -> None:
        column = self.index.get((case, metric))
        if metric == "memory":
            figure = max(figure, self._policy.memory_noise)
        if column is not None and self.timed[column] and figure > 0:
            row[column] = math.log(figure)

    def unexplained(self, mean: Floats, levels: Floats) -> Floats:
        """Log ratios without what a metric inside explains.

        A first call holds one steady call, and a cold call holds a first one.
        """
        steady, first, cold, memory = np.split(mean, len(METRICS), axis=1)
        steady_level, first_level, cold_level, _ = np.split(levels, len(METRICS))
        cold = _beyond(cold, first, first_level - cold_level)
        cold = _beyond(cold, np.where(np.isnan(first_level), steady, 0), steady_level - cold_level)
        first = _beyond(first, steady, steady_level - first_level)
        return np.hstack([steady, first, cold, memory])


def _beyond(outer: Floats, inner: Floats, log_share: Floats) -> Floats:
    share = np.nan_to_num(np.exp(np.minimum(log_share, 0)))
    explained = np.log1p(share * np.expm1(inner))
    rest: Floats = np.clip(outer - explained, np.minimum(outer, 0), np.maximum(outer, 0))
    return rest


def indices(mask: Mask) -> list[int]:
    found: list[int] = np.flatnonzero(mask).tolist()
    return found
