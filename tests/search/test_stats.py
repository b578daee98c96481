import numpy as np
import pytest

from wheelbisect.search.stats import Comparison, Differences, estimate, pool_noise


def compare(values, threshold=0.05):
    pair = Differences(np.array(values, dtype=float).reshape(len(values), -1))
    return Comparison(estimate(pair, pool_noise([pair])), np.log1p(threshold))


@pytest.mark.parametrize(
    ("values", "answer"),
    [
        ([0.20, 0.21, 0.19, 0.20], "different"),
        ([0.001, -0.002, 0.0, 0.001], "same"),
        ([0.3, -0.2, 0.1, -0.1], "unresolved"),
        ([0.05, 0.048, 0.049, 0.05], "unresolved"),
        ([5.0], "unresolved"),
        ([np.nan, np.nan], "unresolved"),
    ],
)
def test_three_answers(values, answer):
    comparison = compare(values)
    assert [a for a in ("different", "same", "unresolved") if getattr(comparison, a)[0]] == [answer]


def test_outlier_process_is_left_out():
    comparison = compare([0.002, -0.001, 0.0, 0.9, 0.001, -0.002])
    assert comparison.same[0]
    assert comparison.count[0] == 5


def test_identical_samples_do_not_make_a_zero_interval():
    assert compare([0.0] * 4).margin[0] == pytest.approx(2.576 * 0.01 * np.sqrt(2) / 2, rel=1e-3)


@pytest.mark.parametrize("rounds", [4, 6, 9, 28])
def test_interval_covers_the_truth(rounds):
    comparison = compare(np.random.default_rng(rounds).normal(0.1, 0.2, (rounds, 4000)))
    assert np.mean(np.abs(comparison.mean - 0.1) <= comparison.margin) > 0.975
