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

from wheelbisect.measure.workers.process import Event, WorkerProcess
from wheelbisect.measure.workers.runner import CaseLog, SampleRunner, Values
from wheelbisect.model import Case
from wheelbisect.worker.orphans import read_proc

_TURN_SECONDS = 0.003
_SLICE_SECONDS = 0.01
_STOPPING_SECONDS = 0.0001  # between looks at whether a process has stopped
FEWEST_TURNS = 8
# Each process's time for one case: to make its ratio precise, and to watch its calls.
_TIMING_SECONDS, _WATCHING_SECONDS = 0.3, 1.0
_ROUND_SECONDS = 5.0  # for all the processes together
WATCHED_CALLS = 40  # a cost on every twentieth call shows twice
_FAR = 3  # times slower or faster, and turns that it takes to show that
_LEAK_BYTES = 256 * 2**20
_HELPERS_SHARE = 0.1

_Slice = tuple[float, float]  # when it started and ended


def take_turns(runners: Sequence[SampleRunner], case: Case, rng: random.Random) -> None:
    """Warms up processes that have made their first call, and times them in turns.

    The first is the reference.
    """
    logs = {runner: runner.logs[case.name] for runner in runners}
    for runner in rng.sample(runners, len(runners)):
        logs[runner].warm = runner.time(case, {"do": "warm_up"}) or {}
        logs[runner].result.calls += int(logs[runner].warm.get("made", 0))
    is_traced = any(runner.spec.tracing for runner in runners)
    if not is_traced:
        _count_long_warm_ups(list(logs.values()))
    active = [runner for runner in runners if logs[runner].is_going and not logs[runner].turns]
    if not active:
        return
    calls = _calls_a_turn({runner: _call_seconds(logs[runner].warm) for runner in active})
    watch = any(runner.spec.pace(case).watch for runner in active)
    core = int(logs[active[0]].warm["core"])
    # No precision ends a traced round early: the stack sampler needs all the time that it can get.
    threshold = 0 if is_traced else active[0].spec.built.settings.threshold
    began = {runner: logs[runner].seconds for runner in active}
    while True:
        is_parallel = any(uses_helpers([logs[r].warm, *logs[r].turns]) for r in active)
        shared = core if len(runners) > 1 and not is_parallel else None
        for runner in rng.sample(active, len(active)):
            values = runner.time(case, {"do": "turn", "calls": calls[runner], "core": shared})
            if values:
                logs[runner].turns.append(values)
                logs[runner].result.calls += int(values["calls"])
        active = [runner for runner in active if logs[runner].is_going]
        active = [r for r in active if not _is_far_worse(logs[r], logs[active[0]])]
        if not active:
            return
        is_left_alone = len(runners) > 1 and active == [runners[0]]
        spent = logs[active[0]].seconds - began[active[0]]
        if _is_enough([logs[r] for r in active], spent, watch and not is_left_alone, threshold):
            return


def _count_long_warm_ups(logs: Sequence[CaseLog]) -> None:
    """Makes a very long warm-up its process's only turn."""
    reference = next((log for log in logs if log.is_going), None)
    for log in logs:
        if not log.warm:
            continue
        is_long = log.warm["seconds"] >= _WATCHING_SECONDS
        if not reference or is_long or _is_far_worse(log, reference):
            log.turns.append(log.warm)


def _is_far_worse(log: CaseLog, reference: CaseLog) -> bool:
    """Whether more turns would only cost time, or the machine's memory."""
    if log.turns and _growth(log) - _growth(reference) > _LEAK_BYTES:
        return True
    spans = _latest_spans(log)
    if len(log.turns) < _FAR and spans[-1]["seconds"] <= _TIMING_SECONDS / _FAR:
        return False  # too little was seen
    pairs = zip(spans, _latest_spans(reference), strict=True)
    return all(_call_seconds(span) > _FAR * _call_seconds(usual) for span, usual in pairs)


def _latest_spans(log: CaseLog) -> list[Values]:
    spans = [{"calls": 1, **log.first}, log.warm, *log.turns]
    return spans[-_FAR:]


def _growth(log: CaseLog) -> float:
    return log.turns[-1]["resident"] - log.turns[0]["resident"]


def _calls_a_turn(seconds: dict[SampleRunner, float]) -> dict[SampleRunner, int]:
    """How many calls each makes in a turn: the same for all that are about as fast as the first."""
    usual = next(iter(seconds.values()))
    calls = {}
    for runner, own in seconds.items():
        is_alike = 1 / _FAR < own / usual < _FAR
        calls[runner] = math.ceil(_TURN_SECONDS / (usual if is_alike else own))
    return calls


def _is_enough(logs: Sequence[CaseLog], spent: float, watch: bool, threshold: float) -> bool:
    """Whether the turns may stop: the time is up, or the ratios are precise enough."""
    reference = logs[0]
    turns = len(reference.turns)
    timed = net_seconds(reference.turns)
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
    """The logarithm of each turn's time for a call, relative to the reference's."""
    pairs = zip(log.turns, reference.turns, strict=False)
    return [math.log(_call_seconds(turn) / _call_seconds(usual)) for turn, usual in pairs]


def _call_seconds(turn: Values) -> float:
    return (turn["seconds"] - turn["delay"]) / turn["calls"]


def net_seconds(turns: Sequence[Values]) -> float:
    """The time of these turns, without the waits for a core."""
    return sum(turn["seconds"] - turn["delay"] for turn in turns)


def timed_calls(log: CaseLog) -> float:
    return sum(turn["calls"] for turn in log.turns)


def uses_helpers(spans: Sequence[Values]) -> bool:
    """Whether other threads or processes did a real part of the work."""
    helpers = sum(span["helpers"] for span in spans)
    return helpers > _HELPERS_SHARE * sum(span["seconds"] for span in spans)


def take_slices(runners: Sequence[SampleRunner], case: Case, rng: random.Random) -> None:
    """Times whole processes in short slices. They must be CPU-bound, and so halt when stopped."""
    one_core = all(runner.spec.pace(case).one_core for runner in runners)
    core = rng.choice(sorted(os.sched_getaffinity(0))) if one_core else None
    elapsed = dict.fromkeys(runners, 0.0)  # of those that have not ended
    slices: dict[SampleRunner, list[_Slice]] = {runner: [] for runner in runners}
    for runner in runners:
        assert runner.process
        runner.process.send(runner.whole_step(case, core))
    while elapsed:
        for runner in rng.sample(list(elapsed), len(elapsed)):
            process = runner.process
            assert process
            limit = min(runner.spec.pace(case).cut_off, runner.time_left(case))
            started = time.monotonic()
            answer = _run_slice(process, deadline=started + limit - elapsed[runner])
            ended = time.monotonic()
            slices[runner].append((started, ended))
            elapsed[runner] += ended - started
            if answer or process.has_ended or elapsed[runner] > limit:
                _end_sliced(runner, case, answer, elapsed.pop(runner), slices[runner])


def _run_slice(process: WorkerProcess, deadline: float) -> Event | None:
    """Lets a process run for one slice, and returns its answer if it finished.

    A sleep or a read would go on while it is stopped, so the slice lasts until it computes again.
    """
    process.signal(signal.SIGCONT)
    while True:
        answer = process.wait(_SLICE_SECONDS)
        if answer or process.has_ended or time.monotonic() > deadline:
            break
        if any(map(_is_runnable, process.others())):
            break
    process.signal(signal.SIGSTOP)
    # It needs a core to stop. That wait is taken off its time, so the slice must hold it too.
    while any(map(_is_runnable, process.others())) and time.monotonic() < deadline:
        process.check()
        time.sleep(_STOPPING_SECONDS)
    return answer


def _end_sliced(
    runner: SampleRunner, case: Case, answer: Event | None, seconds: float, slices: Sequence[_Slice]
) -> None:
    values = runner.note(case, answer, seconds, cuts=True)
    if values:  # without the worker's own work, before and after the job
        start, end = values["start"], values["end"]
        seconds = sum(max(min(ended, end) - max(started, start), 0) for started, ended in slices)
    if values or runner.logs[case.name].result.cut_off:
        values = {"delay": 0, "helpers": 0, **(values or {}), "seconds": seconds, "sliced": 1}
    runner.end_whole(case, values)


def _is_runnable(pid: int) -> bool:
    return read_proc(pid, "stat").rpartition(b") ")[2][:1] == b"R"
