"""The search of a calls file, on replayed noise."""

import pytest

from benchmarks import sweeps
from benchmarks.simulation import position, releases
from wheelbisect.analysis.sweeps import in_common
from wheelbisect.render import render

COUNT = 50
LONG = COUNT - 1  # the line of the longest call


def run(by_release, seed=0, width=1, fits=16, **options):
    """`by_release` has what differs in each release, by line."""
    axes = {"a": releases(len(by_release))}
    sampler = sweeps.CallsSampler(
        COUNT, lambda versions: by_release[position(versions["a"])], seed, width=width, fits=fits
    )
    return sweeps.simulate_calls(axes, sampler, sweeps.make_calls(COUNT), **options), sampler.rounds


def changes(result):
    return [(each.after, each.name, each.kind) for each in result.changed_calls]


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(sweeps.ROWS)), ids=lambda n: sweeps.ROWS[n].name)
def test_slice_of_the_benchmark(number):
    row = sweeps.ROWS[number]
    scores = [sweeps.score(number, run) for run in range(1 if row.calls > 500 else 4)]
    assert sweeps.summarise(row, scores)[1] == []


def test_every_call_is_looked_at_once_and_only_what_moved_again():
    result, (_, look, *fresh) = run(
        [{}, {}, {3: "wrong-result", 40: 1.2}, {3: "wrong-result", 40: 1.2}]
    )
    assert changes(result) == [("1.2", "calls:3", "wrong-result"), ("1.2", "calls:40", "slower")]
    assert (look.calls, len(look.cases)) == (None, 4)
    assert 3 <= len(fresh) <= 5
    assert all(round.independent and max(map(len, round.calls.values())) <= 2 for round in fresh)
    assert (result.verdict, result.pins) == ("regression", ["a>=1.0,<1.2"])
    assert [each.calls for each in result.findings] == [["calls:3"]]


def test_a_spot_check_stands_for_a_long_file_after_its_first_look():
    axes, calls = {"a": releases(2)}, sweeps.make_calls(2000)
    sampler = sweeps.CallsSampler(2000, lambda versions: {}, seed=0)
    assert sweeps.simulate_calls(axes, sampler, calls).verdict == "clean"
    _, look, *later = sampler.rounds
    sizes = {len(own["calls"]) for round in later for own in round.calls.values()}
    assert (look.calls, max(sizes) <= 128) == (None, True)


def test_a_slow_first_look_at_the_baseline_hides_no_slower_total():
    slow, asked = dict.fromkeys(range(500), 1.12), []

    def effect(versions):
        asked.append(versions)
        return slow if len(asked) == 2 or position(versions["a"]) else {}

    sampler = sweeps.CallsSampler(500, effect, seed=0)
    result = sweeps.simulate_calls({"a": releases(2)}, sampler, sweeps.make_calls(500))
    (total,) = (each for each in result.findings if each.case == "calls")
    assert (total.after, total.interval[0] < 1.12 < total.interval[1]) == ("1.1", True)


@pytest.mark.parametrize(
    ("effect", "kind"),
    [("crashed", "fails"), ("timeout", "fails"), ("unsupported", "unsupported"), (2.2, "slower")],
)
def test_what_moves_the_pin(effect, kind):
    result, _ = run([{}, {30: effect}, {}])
    assert changes(result)[0] == ("1.1", "calls:30", kind)
    assert (result.verdict, result.pins) == ("regression", ["a>=1.0,<=1.2,!=1.1"])
    assert [each.is_gain for each in result.findings] == [False, True]


def test_a_smaller_change_is_told_and_leaves_the_pin():
    result, _ = run([{}, {30: 1.5}, {30: 1.5}])
    assert changes(result) == [("1.1", "calls:30", "slower")]
    assert (result.verdict, result.pins, result.findings) == ("clean", ["a>=1.0,<=1.2"], [])


def test_steps_that_add_up_to_twice_the_time_move_the_pin():
    result, _ = run([{}, {30: 1.5}, {30: 2.25}])
    assert (result.verdict, result.pins) == ("regression", ["a>=1.0,<1.2"])


def test_a_slower_total_moves_the_pin():
    result, _ = run([{}, dict.fromkeys(range(COUNT), 1.15)])
    assert [(each.case, each.kind) for each in result.findings] == [("calls", "slower")]
    assert result.pins == ["a>=1.0,<1.1"]


def test_time_is_compared_across_releases_that_refuse_the_call():
    result, _ = run([{}, {30: "unsupported"}, {30: 3.0}])
    assert ("1.2", "calls:30", "slower") in changes(result)
    assert result.pins == ["a>=1.0,<1.1"]


def test_a_call_that_is_wrong_everywhere_is_said_once_and_leaves_the_pin():
    result, _ = run([{3: "wrong-result", 4: "unsupported"}] * 3)
    assert (result.verdict, result.pins, changes(result)) == ("clean", ["a>=1.0,<=1.2"], [])
    text = render(result, "table")
    assert text.count("planted wrong-result in 1 call") == 1
    assert "1 call refused by every release" in text


def test_new_support_that_is_wrong_is_a_regression_and_sound_support_is_none():
    result, _ = run([dict.fromkeys((3, 4), "unsupported"), {3: "unsupported"}, {3: "wrong-result"}])
    assert changes(result) == [("1.1", "calls:4", "supported"), ("1.2", "calls:3", "wrong-result")]
    assert result.pins == ["a>=1.0,<1.2"]


def test_a_call_that_fails_at_times_everywhere_blames_no_release():
    for seed in range(20):
        result, _ = run([{3: ("crashed", 0.5)}] * 6, seed)
        assert not result.findings
        if result.verdict == "clean":
            assert "a failure in 1 call at times" in render(result, "table")


def test_a_failure_that_was_seen_once_is_not_clean():
    once = iter([{3: "crashed"}])
    sampler = sweeps.CallsSampler(COUNT, lambda v: next(once, {}) if position(v["a"]) else {}, 0)
    result = sweeps.simulate_calls({"a": releases(2)}, sampler, sweeps.make_calls(COUNT))
    assert (result.verdict, result.pins, result.findings) == ("inconclusive", [], [])


def test_a_release_that_had_no_room_for_a_call_is_not_clean():
    result, _ = run([{}, {LONG: "skipped"}])
    assert (result.verdict, "had no room" in result.reason) == ("inconclusive", True)


def test_the_oldest_fix_is_of_the_wrong_call_and_not_of_a_slow_one():
    wrong = {3: "wrong-result", 4: "wrong-result"}
    result, _ = run(
        [wrong | {30: 3.0}, wrong, {4: "wrong-result"}, {4: "wrong-result"}], find="fix"
    )
    assert (result.verdict, result.pins) == ("fixed", ["a>=1.2,<=1.3"])
    assert "First fixed version: a 1.2 (no more planted wrong-result in 1" in render(
        result, "table"
    )


def test_a_fix_that_breaks_another_call_is_named_and_not_pinned():
    result, _ = run([{3: "wrong-result"}, {4: "crashed"}], find="fix")
    assert (result.verdict, result.pins) == ("fixed", [])
    assert "Worse from:" in render(result, "table")


def test_no_fix():
    result, _ = run([{3: "wrong-result"}] * 3, find="fix")
    assert (result.verdict, result.pins) == ("not-fixed", [])


def test_the_sweeps_total_is_not_confirmed_where_its_calls_have_decided():
    slower = dict.fromkeys(range(300, 500), 3)
    sampler = sweeps.CallsSampler(500, lambda cell: slower if position(cell["a"]) else {}, seed=0)
    result = sweeps.simulate_calls({"a": releases(2)}, sampler, sweeps.make_calls(500))
    assert result.verdict == "regression"
    assert len([each for each in sampler.rounds if each.purpose == "time" and not each.calls]) == 1


def test_older_releases_are_held_against_a_chosen_baseline():
    result, _ = run([{3: "wrong-result"}, {}, {}], baselines={"a": "1.1"})
    assert (result.verdict, result.pins) == ("regression", ["a>=1.1,<=1.2"])


def test_bisect_looks_at_few_releases():
    result, rounds = run([{}] * 23 + [{3: "wrong-result"}] * 17, bisect=True)
    assert changes(result) == [("1.23", "calls:3", "wrong-result")]
    assert len({cell for round in rounds for cell in round.cases if position(cell[0][1]) > 23}) < 8


@pytest.mark.parametrize("machine", [{"width": 3}, {"fits": 2}, {"fits": 1}])
def test_devices_of_other_speeds_and_small_cards_give_the_same_answer(machine):
    result, rounds = run([{}] * 4 + [{30: 1.2}] * 2 + [{30: 1.2, 3: "crashed"}] * 2, **machine)
    assert changes(result) == [("1.4", "calls:30", "slower"), ("1.6", "calls:3", "fails")]
    assert all(round.alone or len(round.cases) <= machine.get("fits", 16) for round in rounds)


def test_a_change_that_takes_a_pair_of_releases():
    def effect(versions):
        return {3: "wrong-result"} if versions == {"a": "1.1", "b": "1.1"} else {}

    axes, sampler = dict.fromkeys("ab", releases(2)), sweeps.CallsSampler(COUNT, effect, 0)
    result = sweeps.simulate_calls(axes, sampler, sweeps.make_calls(COUNT))
    assert [(f.package, f.given) for f in result.findings] == [
        ("a", {"b": "1.1"}),
        ("b", {"a": "1.1"}),
    ]
    assert result.pins == ["a>=1.0,<=1.1", "b>=1.0,<1.1"]


@pytest.mark.parametrize(
    ("own", "others", "sentence"),
    [
        (["abx", "aby"], ["ax", "by", "xy", "ay"], "Those calls all have b and a."),
        (["a", "a"], ["a", "b", "b", "b"], "Those calls all have a, as 1 other call does."),
        (["a"] * 9 + ["b"], ["b"] * 30, "9 of the calls have a."),
        (["a", "b"], ["a", "b"], ""),
        (["a"], ["b"], ""),
    ],
)
def test_what_calls_have_in_common(own, others, sentence):
    assert in_common(own, others) == sentence
