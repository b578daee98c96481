"""The rules as a whole."""

import random
import re
from copy import deepcopy

from benchmarks.simulation import ReplaySampler, World, position, releases
from tests.support.tool import CHECKOUT
from wheelbisect.model import Question
from wheelbisect.policy import Policy
from wheelbisect.progress import Silent
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.rules import RULES, next_request
from wheelbisect.search.search import take


def test_the_manual_lists_the_rules_in_their_order():
    listed = re.findall(r"(?m)^\d\. \*\*`(\w+)`", (CHECKOUT / "docs/method.md").read_text())
    assert listed == [rule.__name__ for rule in RULES]


def test_asking_for_the_next_request_changes_nothing():
    world = World({"a": releases(20)}, lambda v, case: 1 + (position(v["a"]) > 12), cases=2)
    sampler = ReplaySampler(world, random.Random(0))
    evidence = Evidence(Question(world.axes, list(sampler.series), bisect=True), Policy(), sampler)
    followed = set()
    while found := next_request(evidence, RULES):
        rule, request = found
        rounds = deepcopy(request.rounds)
        assert next_request(evidence, RULES)[1].rounds == rounds
        followed.add(rule.__name__)
        take(request, evidence, Silent())
    assert followed >= {"probe", "bisect", "confirm"}
