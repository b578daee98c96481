# /// script
# dependencies = ["numpy"]
# ///
"""np.unique on 200,000 large integers, with np.sort on the same values as a control."""

from collections.abc import Callable

import numpy as np


def bench_unique() -> Callable[[], object]:
    values = np.random.default_rng(0).integers(0, 10**9, 200_000)
    return lambda: np.unique(values)


def bench_sort() -> Callable[[], object]:
    values = np.random.default_rng(0).integers(0, 10**9, 200_000)
    return lambda: np.sort(values)
