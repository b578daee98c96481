import math

import pytest

from wheelbisect.explanation import Change
from wheelbisect.explanation.operations import Sides, attribute, is_plain
from wheelbisect.measure.workers.recordings import Called, Recording
from wheelbisect.phrases import kernel


def change(before, after, own_figure=False):
    size, level = math.log(after / before), None if own_figure else before
    return Change((), (), "case", "steady", after > before, size=size, level=level)


def on_gpu(*kernel_seconds, walls=None):
    walls = walls or [1] * len(kernel_seconds)
    pairs = zip(walls, kernel_seconds, strict=True)
    return [Recording(seconds=wall, gpu_seconds=each, kernels={"k": each}) for wall, each in pairs]


def calls(own=0, **seconds):
    called = [
        Called(name=key.partition("_")[0], arguments=key.partition("_")[2], calls=1, seconds=each)
        for key, each in seconds.items()
    ]
    return Recording(seconds=own + sum(seconds.values()), operations=called)


@pytest.mark.parametrize(
    ("busy", "timed", "where"),
    [
        ((1, 9), (10, 20), "gpu"),
        ((1, 6), (10, 20), "both"),
        ((1, 2), (10, 20), "host"),
        ((5, 1), (10, 20), "host"),
        ((9, 1), (20, 10), "gpu"),
        ((238.6, 247.0), (240.4, 252.5), "gpu"),  # measured on an H100, which was never idle
    ],
)
def test_where_the_time_went(busy, timed, where):
    sides = Sides(on_gpu(busy[0]), on_gpu(busy[1]))
    assert attribute(sides, change(*timed)).profile.where == where


def test_kernel_is_not_blamed_for_one_slow_round():
    assert not attribute(Sides(on_gpu(1, 1, 9), on_gpu(8, 8, 8)), change(10, 20)).profile.kernels


@pytest.mark.parametrize(
    ("walls", "busy", "where"),
    [
        ([2.55, 2.566, 2.6], 0.0959, "gpu"),  # the GPU's figures were measured on an H100
        ([2.58, 2.61, 2.63], 0.0959, "gpu"),
        ([2.58, 2.57, 2.63], 0.0915, None),
        ([2.58, 2.57, 2.63], 0.15, None),
        ([2.78, 2.81, 2.83], 0.0915, "host"),
    ],
)
def test_jitter_of_a_process_places_no_change_in_its_own_figure(walls, busy, where):
    sides = Sides(on_gpu(*[0.0915] * 3, walls=[2.55, 2.585, 2.6]), on_gpu(*[busy] * 3, walls=walls))
    assert attribute(sides, change(1, 1.049, own_figure=True)).profile.where == where


@pytest.mark.parametrize(
    ("after", "plain"),
    [
        (calls(sort=2.6, sum=0.4), True),
        (calls(hash=2, sort=0.6, sum=0.4), True),
        (calls(sort=2.2, sum=0.8), False),
        (calls(own=2, sort=0.6, sum=0.4), False),
        (calls(sort=1.1, sum=0.4), False),
        (calls(sort=8.6, sum=0.4), False),
    ],
)
def test_one_round_is_enough_only_for_the_whole_change_in_one_function(after, plain):
    assert is_plain(Sides([calls(sort=0.6, sum=0.4)], [after]), change(1, 3)) == plain


def test_function_counts_with_all_its_shapes():
    shapes = [f"attend_{length}" for length in range(14)]
    before, after = (calls(add=5, **dict.fromkeys(shapes, each)) for each in (0.1, 1))
    found = attribute(Sides([before], [after]), change(6.4, 19)).operations
    assert {each.name for each in found} == {"attend"}
    assert (len(found), sum(each.share for each in found)) == (14, pytest.approx(1, abs=0.01))


@pytest.mark.parametrize(
    ("after", "why"),
    [
        ([calls(**{f"f{n}": 2 for n in range(20)})] * 3, "spread over many calls"),
        ([calls(own=20, **{f"f{n}": 1 for n in range(20)})] * 3, "outside the job's calls"),
        (
            [calls(**{f"f{n}": 1 + (n == 0) * d for n in range(20)}) for d in (9, 0.1, 4)],
            "not show",
        ),
    ],
)
def test_change_that_no_call_explains_blames_none(after, why):
    before = [calls(**{f"f{n}": 1 for n in range(20)})] * 3
    cause = attribute(Sides(before, after), change(20, 40))
    assert (cause.operations, why in cause.profile.unexplained) == ([], True)


def test_small_move_of_one_call_is_not_taken_for_a_large_change():
    sides = Sides([calls(sort=1, sum=1)], [calls(sort=1.1, sum=1)])
    assert attribute(sides, change(2, 6)).operations == []


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("gemm(int)", "gemm(int)"),
        ("void at::native::(anonymous namespace)::fill<float, 4>(float*, int)", "fill<float, 4>"),
        (
            f"void flash::fwd<Traits<{'128, ' * 40}1>, true>(flash::Params<2>)",
            "flash::fwd<Traits, true>",
        ),
        (
            "_ZN7cutlass7Kernel2I13sgemm_128x128EEvNT_6ParamsE",
            "cutlass::Kernel2::sgemm_128x128::Params",
        ),
    ],
)
def test_kernel_names_are_short(name, short):
    assert kernel(name) == short


def test_benchmark_that_runs_for_a_set_time_is_compared_call_by_call():
    before, after = calls(own=1, sort=2), calls(own=1, sort=2)
    before.operations[0].calls, after.operations[0].calls = 40, 10
    (found,) = attribute(Sides([before], [after]), change(1, 4, own_figure=True)).operations
    assert (found.name, found.calls, found.before, found.after) == ("sort", 10, 0.5, 2)
