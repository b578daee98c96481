# /// script
# dependencies = ["numpy"]
# ///
"""Ordinary work for a CPU, on which noise is recorded."""

import json

import numpy as np

VALUES = np.random.default_rng(0).integers(0, 10**9, 200_000)


def bench_sort():
    return lambda: np.sort(VALUES)


def bench_histogram():
    return lambda: np.histogram(VALUES, 100)


def bench_dumps():
    rows = [{"id": number, "name": str(number)} for number in range(2000)]
    return lambda: json.dumps(rows)


def bench_loop():
    return lambda: sum(number * number % 7 for number in range(20_000))
