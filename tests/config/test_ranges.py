import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelbisect.config.quantities import parse_duration, parse_percent
from wheelbisect.config.ranges import newest_of_each_minor, parse_range
from wheelbisect.errors import BadInputError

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


PARTS = st.lists(st.sampled_from([0, 1, 2, 9, 10]), min_size=1, max_size=3).map(tuple)


def written(parts):
    return ".".join(map(str, parts or ()))


@given(
    st.lists(st.tuples(st.none() | PARTS, st.none() | PARTS), min_size=1, max_size=3),
    PARTS,
    st.sampled_from(["", " "]),
)
def test_a_range_holds_what_its_text_says(spans, release, space):
    def start(end):
        return (*release, 0, 0)[: len(end)]

    spans = [sorted(span) if all(span) else span for span in spans]
    text = f"{space},{space}".join(f"{written(a)}{space}..{space}{written(b)}" for a, b in spans)
    inside = any((not a or start(a) >= a) and (not b or start(b) <= b) for a, b in spans)
    assert parse_range(text).holds(Version(written(release))) == inside


@given(PARTS, PARTS)
def test_a_prefix_holds_what_its_pep_440_wildcard_does(prefix, release):
    version, wildcard = Version(written(release)), SpecifierSet(f"=={written(prefix)}.*")
    assert parse_range(written(prefix)).holds(version) == (version in wildcard)
