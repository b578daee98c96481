import numpy as np
import pytest

from wheelbisect.model import Judgement
from wheelbisect.policy import Policy
from wheelbisect.search import stats
from wheelbisect.search.judge import classify

POLICY = Policy()


def summarise(values):
    return stats.summarise(dict(enumerate(np.reshape(values, (len(values), -1)))), POLICY)


def compare(*cells, threshold=0.05, policy=POLICY):
    summaries = list(map(summarise, cells))
    thresholds = np.full((len(cells), len(summaries[0].mean)), np.log1p(threshold))
    return stats.compare(summaries, len(cells), thresholds, thresholds, policy)[0]


def is_same(found):
    return classify(found, found.mean) == Judgement.SAME


@pytest.mark.parametrize(
    ("values", "judgement", "differs"),
    [
        ([0.20, 0.21, 0.19, 0.20], Judgement.SUSPECT, True),
        ([-0.20, -0.21, -0.19, -0.20], Judgement.BETTER, True),
        ([0.001, -0.002, 0.0, 0.001], Judgement.SAME, False),
        ([-0.035, -0.04, -0.045, -0.04], Judgement.NOT_WORSE, False),
        ([0.3, -0.2, 0.1, -0.1], Judgement.UNRESOLVED, False),
        ([0.047, 0.048, 0.046, 0.047] * 4, Judgement.UNRESOLVED, False),
        ([0.052, 0.053, 0.051, 0.052] * 4, Judgement.SUSPECT, True),  # a close call, known closely
        ([0.06, 0.10, 0.02, 0.06], Judgement.SUSPECT, False),
        ([5.0], Judgement.SUSPECT, False),
        ([np.nan, np.nan], Judgement.UNMEASURED, False),
    ],
)
def test_judgements(values, judgement, differs):
    found = compare(values)
    assert (classify(found, found.mean)[0], found.differs[0]) == (judgement, differs)


def test_three_fresh_rounds_confirm_a_plain_step_with_the_noise_of_earlier_ones():
    fresh, earlier = np.log([2.95, 2.8, 3.1]), np.log([3.0, 2.9, 3.05])
    alone, known = compare(fresh), compare([*earlier, *fresh])
    margins = [
        stats.fresh_margin(summarise(fresh), each, 1e-3, POLICY)[0] for each in (alone, known)
    ]
    assert margins[1] < fresh.mean() / 3 and margins[0] > fresh.mean()


@pytest.mark.parametrize(("table", "chance"), [((5, 5, 0, 5), 1 / 252), ((3, 4, 1, 4), 17 / 70)])
def test_fishers_exact_test(table, chance):
    assert stats.fisher(*table) == pytest.approx(chance)


def test_one_disturbed_process_does_not_cost_the_answer():
    assert is_same(compare([0.002, -0.001, 0.0, 0.9, 0.001, -0.002, 0.001]))[0]


def test_identical_samples_do_not_make_a_zero_interval():
    assert compare([0.0] * 4).margin[0] == pytest.approx(3.342 * 0.01 / 2, rel=1e-3)


def test_the_noise_of_a_far_slower_cell_is_its_own():
    assert is_same(compare([0.002, -0.001, 0.0, 0.001], [3.0, 2.5, 3.2, 2.9]))[0]


def ever_misses(cells, draw, policy=POLICY):
    """The share of 6,000 runs in which the interval misses the truth at any of their looks."""
    processes = 0.05 * draw(np.random.default_rng(cells), (cells + 1, policy.most_rounds, 6000))
    ratios, missed = processes[1:] - processes[0], False
    for rounds in range(1, policy.most_rounds + 1):
        found = compare(*ratios[:, :rounds], threshold=1, policy=policy)
        missed |= np.abs(found.mean) > found.margin
    return np.mean(missed)


def normal(rng, shape):
    return rng.normal(size=shape)


def heavy_tailed(rng, shape):
    return rng.standard_t(3, shape)


@pytest.mark.parametrize(("cells", "draw"), [(1, normal), (1, heavy_tailed), (3, normal)])
@pytest.mark.slow
def test_the_interval_holds_in_99_runs_of_100_however_often_it_is_looked_at(cells, draw):
    assert ever_misses(cells, draw) <= 0.01


@pytest.mark.slow
def test_it_does_not_without_the_correction_for_looks():
    assert ever_misses(1, normal, Policy(looks=0.2)) > 0.05


def test_many_cells_settle_in_two_quiet_rounds():
    processes = np.random.default_rng(0).normal(0, 0.004, (11, 2, 200))
    assert is_same(compare(*(processes[1:] - processes[0]))).mean() > 0.98
