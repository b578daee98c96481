import pytest

from wheelbisect.measure.profiles import Sides
from wheelbisect.measure.recordings import Recording
from wheelbisect.report.profile import make_profile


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
