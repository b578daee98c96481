"""Times processes that are alive together, in short shuffled turns on the same cores.

Most noise belongs to the moment and to the core, so it is then the same for all of them.
"""

import math
import os
import random
import signal
import time
from collections.abc import Sequence
from statistics import fmean, stdev

from wheelbisect.measure.workers.runner import CaseLog, SampleRunner, Values
from wheelbisect.model import Case
from wheelbisect.worker.orphans import read_proc

_TURN_SECONDS = 0.003
_SLICE_SECONDS = 0.01
FEWEST_TURNS = 8
# Each process's time for one case: to make its ratio precise, and to watch its calls.
_TIMING_SECONDS, _WATCHING_SECONDS = 0.3, 1.0
_ROUND_SECONDS = 5.0  # for all the processes together
WATCHED_CALLS = 40  # a cost on every twentieth call shows twice
_FAR = 3  # times slower or faster, and turns that it takes to show that
_LEAK_BYTES = 256 * 2**20
_HELPERS_SHARE = 0.1


def take_turns(runners: Sequence[SampleRunner], case: Case, rng: random.Random) -> None:
    """Each has made its first call. The first is the reference."""
    logs = {runner: runner.logs[case.name] for runner in runners}
    for runner in rng.sample(runners, len(runners)):
        logs[runner].warm = runner.time(case, {"do": "warm_up"}) or {}
        logs[runner].result.calls += int(logs[runner].warm.get("made", 0))
    usual = next((log for log in logs.values() if log.is_going), None)
    is_traced = any(runner.spec.tracing for runner in runners)
    for log in (log for log in logs.values() if log.warm and not is_traced):
        if not usual or log.warm["seconds"] >= _WATCHING_SECONDS or _is_far_worse(log, usual):
            log.turns.append(log.warm)  # so long a call is a turn by itself
    if not (active := [r for r in runners if logs[r].is_going and not logs[r].turns]):
        return
    calls = _calls_a_turn({runner: _a_call(logs[runner].warm) for runner in active})
    watch = any(runner.spec.pace(case).watch for runner in active)
    threshold, core = active[0].spec.built.settings.threshold, int(logs[active[0]].warm["core"])
    threshold *= not is_traced  # the stack sampler needs all the time that it can get
    began = {runner: logs[runner].seconds for runner in active}
    while active:
        is_parallel = any(uses_helpers([logs[r].warm, *logs[r].turns]) for r in active)
        shared = core if len(runners) > 1 and not is_parallel else None
        for runner in rng.sample(active, len(active)):
            if values := runner.time(case, {"do": "turn", "calls": calls[runner], "core": shared}):
                logs[runner].turns.append(values)
                logs[runner].result.calls += int(values["calls"])
        active = [runner for runner in active if logs[runner].is_going]
        active = [r for r in active if not _is_far_worse(logs[r], logs[active[0]])]
        if active:
            is_left_alone = len(active) == 1 < len(runners) and active[0] is runners[0]
            spent = logs[active[0]].seconds - began[active[0]]
            if _is_enough([logs[r] for r in active], spent, watch and not is_left_alone, threshold):
                return


def _is_far_worse(log: CaseLog, reference: CaseLog) -> bool:
    """More turns would only cost time, or the machine's memory. One slow call shows nothing."""
    if log.turns and _growth(log) - _growth(reference) > _LEAK_BYTES:
        return True
    own, usual = ([{"calls": 1, **e.first}, e.warm, *e.turns][-_FAR:] for e in (log, reference))
    is_seen = len(log.turns) >= _FAR or own[-1]["seconds"] > _TIMING_SECONDS / _FAR
    return is_seen and all(_a_call(a) > _FAR * _a_call(b) for a, b in zip(own, usual, strict=True))


def _growth(log: CaseLog) -> float:
    return log.turns[-1]["resident"] - log.turns[0]["resident"]


def _calls_a_turn(seconds: dict[SampleRunner, float]) -> dict[SampleRunner, int]:
    """The same for all that are about as fast, so that each makes the same calls in a turn."""
    usual = next(iter(seconds.values()))
    return {
        runner: math.ceil(_TURN_SECONDS / (usual if 1 / _FAR < own / usual < _FAR else own))
        for runner, own in seconds.items()
    }


def _is_enough(logs: Sequence[CaseLog], spent: float, watch: bool, threshold: float) -> bool:
    reference, turns = logs[0], len(logs[0].turns)
    timed = sum(turn["seconds"] - turn["delay"] for turn in reference.turns)
    # `spent` also holds the waits for a core, and for threads that never end.
    if max(timed, spent / _FAR) >= min(_WATCHING_SECONDS, _ROUND_SECONDS / len(logs)):
        return True
    if turns < FEWEST_TURNS or (watch and timed_calls(reference) < WATCHED_CALLS):
        return False
    if timed >= _TIMING_SECONDS or len(logs) == 1:
        return True
    errors = [stdev(turn_ratios(log, reference)) / math.sqrt(turns) for log in logs[1:]]
    return fmean(errors) < threshold / 5


def turn_ratios(log: CaseLog, reference: CaseLog) -> list[float]:
    """In logs."""
    pairs = zip(log.turns, reference.turns, strict=False)
    return [math.log(_a_call(own) / _a_call(usual)) for own, usual in pairs]


def _a_call(turn: Values) -> float:
    return (turn["seconds"] - turn["delay"]) / turn["calls"]


def timed_calls(log: CaseLog) -> float:
    return sum(turn["calls"] for turn in log.turns)


def uses_helpers(spans: Sequence[Values]) -> bool:
    """Whether other threads or processes did a real part of the work."""
    return sum(s["helpers"] for s in spans) > _HELPERS_SHARE * sum(s["seconds"] for s in spans)


def take_slices(runners: Sequence[SampleRunner], case: Case, rng: random.Random) -> None:
    """For whole processes that are bound by the CPU, and so stand still while they are stopped."""
    one_core = all(runner.spec.pace(case).one_core for runner in runners)
    core = rng.choice(sorted(os.sched_getaffinity(0))) if one_core else None
    had = dict.fromkeys(runners, 0.0)
    for runner in runners:
        assert runner.process
        runner.process.send(runner.whole_step(case, core))
    while had:
        for runner in rng.sample(list(had), len(had)):
            process = runner.process
            assert process
            limit = min(runner.spec.pace(case).cut_off, runner.time_left(case))
            started = time.monotonic()
            process.signal(signal.SIGCONT)
            # A sleep or a read would go on while it is stopped, so it keeps its slice until then.
            while not (answer := process.wait(_SLICE_SECONDS)) and not process.has_ended:
                is_over = had[runner] + time.monotonic() - started > limit
                if is_over or any(map(_is_runnable, process.others())):
                    break
            process.signal(signal.SIGSTOP)
            had[runner] += time.monotonic() - started
            if answer or process.has_ended or had[runner] > limit:
                seconds = had.pop(runner)
                values = runner.note(case, answer, seconds, cuts=True)
                if values or runner.logs[case.name].result.cut_off:
                    values = {"delay": 0, "helpers": 0, **(values or {}), "seconds": seconds}
                runner.end_whole(case, values and {**values, "sliced": 1})


def _is_runnable(pid: int) -> bool:
    return read_proc(pid, "stat").rpartition(b") ")[2][:1] == b"R"
