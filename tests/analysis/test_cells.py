import random

from benchmarks.simulation import ReplaySampler, World, releases
from wheelbisect.analysis.cells import case_reports, confirmed_columns
from wheelbisect.analysis.notes import unconfirmed_leads
from wheelbisect.model import CaseResult, Question, Round, Sample
from wheelbisect.progress import Silent
from wheelbisect.search.anchors import place_anchors
from wheelbisect.search.state import SearchState

CELL = (("a", "1.0"),)


def test_start_up_figure_does_not_mix_in_samples_of_fewer_cases():
    state = SearchState(Question({"a": ["1.0"]}, ["early", "late"]), None, Silent())
    for firsts in [{"early": 0.5, "late": 0.01}, {"late": 0.5}, {"late": 0.5}]:
        cases = {
            c: CaseResult("ok", {"steady": 0.001, "first": s}, calls=9) for c, s in firsts.items()
        }
        state.evidence.add(Round({CELL: list(cases)}), [Sample(CELL, "ok", cases)])
    metrics = case_reports(state, CELL, confirmed_columns(state))["late"].metrics
    assert (metrics["first"].median, metrics["first"].samples) == (0.01, 1)
    assert metrics["steady"].samples == 3


def test_run_cut_short_says_where_it_was_looking():
    world = World({"a": releases(11)}, lambda v, case: 1 + (v["a"] == "1.10"), cases=1)
    sampler = ReplaySampler(world, random.Random(0))
    state = SearchState(Question(world.axes, ["case0"], bisect=True), sampler, Silent())
    place_anchors(state)
    state.measure(dict.fromkeys(state.anchors, state.columns.steady))
    expected = "Not confirmed: case0 seems to change between a 1.8 and 1.10."
    assert list(unconfirmed_leads(state)) == [expected]
