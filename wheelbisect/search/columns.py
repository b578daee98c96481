"""The layout of the statistics' arrays: one column for each metric of each case."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wheelbisect.search.model import IMPORT, METRICS, Metric
from wheelbisect.search.stats import Floats, Mask

OTHER_THRESHOLD = 0.25  # for all metrics but steady
MEBIBYTE = 1024 * 1024
# A start-up or memory change smaller than this does not count, whatever its ratio.
SMALLEST_CHANGE: dict[Metric, float] = {
    "steady": 0,
    "first": 0.005,
    "cold": 0.005,
    "memory": 16 * MEBIBYTE,
}
_SMALLEST_IMPORT_CHANGE = 0.05


class Columns:
    def __init__(
        self, cases: Sequence[str], threshold: float, limited: Mapping[str, Sequence[Metric]]
    ) -> None:
        self.cases = list(cases)
        self.names = [(case, metric) for metric in METRICS for case in cases]
        self.index = {name: column for column, name in enumerate(self.names)}
        self.measurable: Mask = np.array([m in limited.get(c, METRICS) for c, m in self.names])
        metrics = np.repeat(METRICS, len(cases))
        self.of_metric: dict[Metric, Mask] = {metric: metrics == metric for metric in METRICS}
        self.steady, self.cold = self.of_metric["steady"], self.of_metric["cold"]
        self.startup = self.of_metric["first"] | self.cold
        self._thresholds = np.log1p(np.where(self.steady, threshold, OTHER_THRESHOLD))
        self._smallest = np.array([SMALLEST_CHANGE[metric] for _, metric in self.names])
        self.imports = self.of_case(IMPORT) if IMPORT in cases else self.none()
        self._smallest[self.imports] = _SMALLEST_IMPORT_CHANGE

    def none(self) -> Mask:
        return np.zeros(len(self.names), dtype=bool)

    def only(self, column: int) -> Mask:
        mask = self.none()
        mask[column] = True
        return mask

    def of_case(self, case: str) -> Mask:
        mask = self.none()
        mask[self.index[case, "steady"] :: len(self.cases)] = True
        return mask

    def cases_in(self, mask: Mask) -> list[str]:
        chosen = mask.reshape(len(METRICS), -1).any(axis=0)
        return [self.cases[number] for number in np.flatnonzero(chosen)]

    def thresholds(self, levels: Floats) -> Floats:
        """In logs, for figures whose own logs are `levels`."""
        found: Floats = np.fmax(self._thresholds, np.log1p(self._smallest * np.exp(-levels)))
        return found


def each(mask: Mask) -> Iterator[int]:
    return iter(np.flatnonzero(mask).tolist())
