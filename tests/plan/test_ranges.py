import pytest
from packaging.version import Version

from wheelbisect.errors import BadInputError
from wheelbisect.plan.quantities import parse_duration, parse_percent
from wheelbisect.plan.ranges import newest_of_each_minor, parse_range

RELEASES = ["8.9.7.29", "9.1.0.70", "9.1.1.17", "9.5.1.17", "9.7.1.26", "9.10.2.21"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9.1..9.7", RELEASES[1:5]),
        (" 9.1 .. V9.7 ,", RELEASES[1:5]),
        ("9.5..", RELEASES[3:]),
        ("..9.1", RELEASES[:3]),
        ("9.1", RELEASES[1:3]),
        ("9.10", RELEASES[5:]),
        ("9", RELEASES[1:]),
        ("9.1.0.70", RELEASES[1:2]),
        ("9.1.1..9.1", RELEASES[2:3]),
        ("8, 9.7..9.10", [RELEASES[0], *RELEASES[4:]]),
        (">=9.1, <9.8", RELEASES[1:5]),
        ("9.1..9.7,!=9.5.*", [*RELEASES[1:3], RELEASES[4]]),
    ],
)
def test_range_holds(text, expected):
    assert [r for r in RELEASES if parse_range(text).holds(Version(r))] == expected


@pytest.mark.parametrize("text", ["", " , ", "9.1-9.7", "9.1...9.7", "9.x", "=>9", "9..9..9"])
def test_malformed_range_shows_the_forms(text):
    with pytest.raises(BadInputError) as error:
        parse_range(text)
    assert "9.1..9.7" in error.value.tip


def test_reversed_range_is_turned_round_in_the_tip():
    with pytest.raises(BadInputError, match="reversed") as error:
        parse_range("9.10..9.7")
    assert "9.7..9.10" in error.value.tip


def test_a_prefix_does_not_name_the_release_that_it_equals():
    assert not parse_range("2.3").names(Version("2.3.0"))
    assert parse_range("2.2..2.3.0").names(Version("2.3.0"))


def test_newest_of_each_minor():
    kept = newest_of_each_minor(map(Version, RELEASES))
    assert list(map(str, kept)) == [RELEASES[0], *RELEASES[2:]]


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1.5s", 1.5), ("10 Min", 600), ("1h 30m", 5400)]
)
def test_duration(text, seconds):
    assert parse_duration(text, "budget") == seconds


@pytest.mark.parametrize("text", ["0", "-5", "5ms", "soon", "nan", "1e99", "9999h"])
def test_bad_duration(text):
    with pytest.raises(BadInputError, match="budget"):
        parse_duration(text, "budget")


def test_threshold_needs_its_sign():
    assert parse_percent(" 2.5 % ", "threshold") == 0.025
    for text in ("0.5", "0%", "-2%", "2,5%"):
        with pytest.raises(BadInputError, match="percentage"):
            parse_percent(text, "threshold")
