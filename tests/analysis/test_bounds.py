import pytest

from tests.support.results import make_result
from wheelbisect.analysis.notes import explain_slow_baseline
from wheelbisect.analysis.pins import make_bounds
from wheelbisect.render.pins import explain_bounds


def test_releases_that_did_not_run_are_told_from_bad_ones():
    result = make_result([6], "g.gbgg")
    assert result.pins == ["pkg0>=1.0,<=1.5,!=1.1,!=1.3"]
    assert list(explain_bounds(result)) == [
        "Allowed and measured: 1.0, 1.2, 1.4, 1.5. Shut out: 1.3. Left out, since they did not"
        " run: 1.1.",
        "It begins where the range does: no older release was tried. It ends where the range"
        " does: no newer release was tried.",
    ]


@pytest.mark.parametrize(("marks", "upper"), [("ggb", "worse"), ("gg.", "unmeasured")])
def test_upper_bound_says_what_lies_beyond(marks, upper):
    assert make_result([3], marks).bounds["pkg0"].upper == upper


def test_lower_bound_from_evidence():
    result = make_result([3], "gbg")
    result.cells[0].judgement, result.pins = "worse", ["pkg0==1.2"]
    assert make_bounds(result)["pkg0"].lower == "worse"


@pytest.mark.parametrize("marks", ["gb", "gbg", "gf", "gbf"])
def test_no_trade_off_where_one_release_is_best(marks):
    assert not make_result([len(marks)], marks).bounds["pkg0"].every_release_loses


def test_trade_off_names_what_each_release_loses():
    result = make_result([2], "gb")
    result.findings += make_result([2], "gf", ["start"]).findings
    result.bounds = make_bounds(result)
    assert "in some way: 1.0 at start; 1.1 at work." in [*explain_bounds(result)][-1]


def test_baseline_past_a_boundary_is_pointed_out():
    result = make_result([3], "gbb")
    assert not list(explain_slow_baseline(result))
    result.baseline = {"pkg0": "1.2"}
    (note,) = explain_slow_baseline(result)
    assert note.endswith("run again with --baseline pkg0=1.0.")
