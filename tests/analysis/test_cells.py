import random

import pytest

from benchmarks.simulation import ReplaySampler, World, analyse, releases
from wheelbisect.analysis.cells import case_reports
from wheelbisect.analysis.notes import unconfirmed_changes
from wheelbisect.model import CaseResult, Question, Round, Sample
from wheelbisect.policy import Policy
from wheelbisect.progress import Silent
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.judge import Assessment
from wheelbisect.search.rules import probe
from wheelbisect.search.search import search, search_range

CELL = (("a", "1.0"),)


def test_start_up_figure_does_not_mix_in_samples_of_fewer_cases():
    evidence = Evidence(Question({"a": ["1.0"]}, ["early", "late"]), Policy(), None)
    for firsts in [{"early": 0.5, "late": 0.01}, {"late": 0.5}, {"late": 0.5}]:
        cases = {
            c: CaseResult("ok", {"steady": 0.001, "first": s}, calls=9) for c, s in firsts.items()
        }
        evidence.add(Round({CELL: list(cases)}), [Sample(CELL, "ok", cases)])
    metrics = case_reports(Assessment(evidence), CELL)["late"].metrics
    assert (metrics["first"].median, metrics["first"].samples) == (0.01, 1)
    assert metrics["steady"].samples == 3


def test_run_cut_short_says_where_it_was_looking():
    world = World({"a": releases(11)}, lambda v, case: 1 + (v["a"] == "1.10"), cases=1)
    sampler = ReplaySampler(world, random.Random(0))
    evidence = Evidence(Question(world.axes, ["case0"], bisect=True), Policy(), sampler)
    search(evidence, Silent(), [probe])
    expected = "Not confirmed: case0 seems to change between a 1.8 and 1.10."
    assert list(unconfirmed_changes(Assessment(evidence))) == [expected]


class SharedStartUp(ReplaySampler):
    """As whisper on an H100: other cases pay 0.3 s of its start-up, and 1.1 adds 1.5 s."""

    def sample(self, cell, round, draw):
        sample = super().sample(cell, round, draw)
        for case, result in sample.cases.items():
            if "cold" in result.figures:
                added = 1.5 * (case == "case2" and dict(cell)["a"] == "1.1")
                result.figures["cold"] = 0.3 + 0.3 * (len(sample.cases) == 1) + added
        return sample


def test_confirmed_start_up_has_the_times_that_its_ratio_came_from():
    world = World({"a": ["1.0", "1.1"]}, cases=3)
    sampler = SharedStartUp(world, random.Random(0))
    outcome = search_range(Question(world.axes, list(sampler.series)), Policy(), sampler, Silent())
    old, new = (cell.cases for cell in analyse(world, outcome).cells)
    before, after = (side["case2"].metrics["cold"] for side in (old, new))
    assert (before.median, after.median, after.ratio) == pytest.approx((0.6, 2.1, 3.5))
    assert old["case1"].metrics["cold"].median == pytest.approx(0.3)
