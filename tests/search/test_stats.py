import numpy as np
import pytest

from wheelbisect.search import stats


def compare(*cells, threshold=0.05):
    summaries = [stats.summarise(dict(enumerate(np.reshape(c, (len(c), -1))))) for c in cells]
    return stats.compare(
        summaries, np.full((len(cells), len(summaries[0].mean)), np.log1p(threshold))
    )[0]


@pytest.mark.parametrize(
    ("values", "answers"),
    [
        ([0.20, 0.21, 0.19, 0.20], "different"),
        ([0.001, -0.002, 0.0, 0.001], "same not_worse"),
        ([-0.035, -0.04, -0.045, -0.04], "not_worse"),
        ([0.3, -0.2, 0.1, -0.1], ""),
        ([0.047, 0.048, 0.046, 0.047] * 4, ""),
        ([0.052, 0.053, 0.051, 0.052] * 4, "different"),  # a close call that is known closely
        ([0.06, 0.10, 0.02, 0.06], ""),
        ([5.0], ""),
        ([np.nan, np.nan], ""),
    ],
)
def test_answers(values, answers):
    found = compare(values)
    assert [
        a for a in ("different", "same", "not_worse") if getattr(found, a)[0]
    ] == answers.split()


def test_one_disturbed_process_does_not_cost_the_answer():
    assert compare([0.002, -0.001, 0.0, 0.9, 0.001, -0.002, 0.001]).same[0]


def test_identical_samples_do_not_make_a_zero_interval():
    assert compare([0.0] * 4).margin[0] == pytest.approx(3.60 * 0.01 / 2, rel=1e-3)


def test_the_noise_of_a_far_slower_cell_is_its_own():
    assert compare([0.002, -0.001, 0.0, 0.001], [3.0, 2.5, 3.2, 2.9]).same[0]


def ever_misses(cells, draw):
    """The share of 6,000 runs in which the interval misses the truth at any of their looks."""
    processes = 0.05 * draw(np.random.default_rng(cells), (cells + 1, stats.MOST_ROUNDS, 6000))
    ratios, missed = processes[1:] - processes[0], False
    for rounds in range(1, stats.MOST_ROUNDS + 1):
        found = compare(*ratios[:, :rounds], threshold=1)
        missed |= np.abs(found.mean) > found.margin
    return np.mean(missed)


def normal(rng, shape):
    return rng.normal(size=shape)


def heavy_tailed(rng, shape):
    return rng.standard_t(3, shape)


@pytest.mark.parametrize(("cells", "draw"), [(1, normal), (1, heavy_tailed), (3, normal)])
def test_the_interval_holds_in_99_runs_of_100_however_often_it_is_looked_at(cells, draw):
    assert ever_misses(cells, draw) <= 0.01


def test_it_does_not_without_the_correction_for_looks(monkeypatch):
    monkeypatch.setattr(stats, "LOOKS", 1)
    assert ever_misses(1, normal) > 0.05


def test_many_cells_settle_in_two_quiet_rounds():
    processes = np.random.default_rng(0).normal(0, 0.004, (11, 2, 200))
    assert compare(*(processes[1:] - processes[0])).same.mean() > 0.98
