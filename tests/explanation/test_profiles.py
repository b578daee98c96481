import math
import random
from types import SimpleNamespace

import pytest

from benchmarks.simulation import World, position, releases, simulate
from wheelbisect.explanation.profiles import Profiler, Sides, is_plain, make_profile
from wheelbisect.measure.workers.recordings import Recording
from wheelbisect.progress import Silent


def side(*kernel_seconds):
    return [Recording(1, each, {"kernel": each}, {}, "") for each in kernel_seconds]


@pytest.mark.parametrize(
    ("on_gpu", "timed", "where"),
    [
        ((1, 9), (10, 20), "gpu"),
        ((1, 6), (10, 20), "both"),
        ((1, 2), (10, 20), "host"),
        ((5, 1), (10, 20), "host"),
        ((9, 1), (20, 10), "gpu"),
        ((238.6, 247.0), (240.4, 252.5), "gpu"),  # measured on an H100, which was never idle
    ],
)
def test_where_the_time_went(on_gpu, timed, where):
    sides = Sides(side(on_gpu[0]), side(on_gpu[1]))
    assert make_profile(sides, timed, timed[1] - timed[0]).where == where


def test_kernel_is_not_blamed_for_one_slow_round():
    assert not make_profile(Sides(side(1, 1, 9), side(8, 8, 8)), (10, 20), 1).kernels


def test_no_place_is_named_where_the_profile_lacks_the_change():
    assert make_profile(Sides(side(1), side(9)), None, 1).where is None


def process(seconds, gpu_seconds):
    return [Recording(each, gpu_seconds, {"kernel": gpu_seconds}, {}, "") for each in seconds]


@pytest.mark.parametrize(
    ("walls", "on_gpu", "where"),
    [
        ([2.55, 2.566, 2.6], 0.0959, "gpu"),  # the GPU's figures were measured on an H100
        ([2.58, 2.61, 2.63], 0.0959, "gpu"),
        ([2.58, 2.61, 2.63], 0.0915, None),
        ([2.58, 2.61, 2.63], 0.15, None),
        ([2.78, 2.81, 2.83], 0.0915, "host"),
    ],
)
def test_jitter_of_a_process_places_no_change_in_its_own_figure(walls, on_gpu, where):
    sides = Sides(process([2.55, 2.585, 2.6], 0.0915), process(walls, on_gpu))
    assert make_profile(sides, None, math.log(1.049)).where == where


@pytest.mark.parametrize(
    ("seconds", "functions", "plain"),
    [
        (3, {"sort": 2.6, "sum": 0.4}, True),
        (3, {"hash": 2, "sort": 0.6, "sum": 0.4}, True),
        (3, {"sort": 2.2, "sum": 0.8}, False),
        (3, {"sort": 0.6, "sum": 0.4}, False),
        (1.5, {"sort": 1.1, "sum": 0.4}, False),
        (9, {"sort": 8.6, "sum": 0.4}, False),
        (1, {"sort": 0.6, "sum": 0.4}, False),
    ],
)
def test_one_round_is_enough_only_for_the_whole_change_in_one_function(seconds, functions, plain):
    before = Recording(1, None, {}, {"sort": 0.6, "sum": 0.4}, "")
    assert is_plain(before, Recording(seconds, None, {}, functions, ""), math.log(3)) == plain


@pytest.mark.parametrize(("confirmed", "profiled", "rounds"), [(3, 3, 1), (3, 1, 3), (1.2, 1.2, 3)])
def test_rounds_of_a_profile(confirmed, profiled, rounds):
    world = World({"a": releases(2)}, lambda v, case: confirmed ** position(v["a"]), cases=1)
    state, asked, found = simulate(world, random.Random(1)).state, [], {}

    def profile(cells, case, cold):
        asked.extend(cells)
        times = (profiled ** position(dict(cell)["a"]) for cell in cells)
        return [{"steady": Recording(each, None, {}, {"sort": each}, "")} for each in times]

    sampler = SimpleNamespace(profile=profile, is_whole=lambda case: False)
    Profiler(state, sampler, Silent()).profile_steps(found)
    (sides,) = found.values()
    assert (len(sides.before), len(sides.after), len(asked)) == (rounds, rounds, 2 * rounds)
