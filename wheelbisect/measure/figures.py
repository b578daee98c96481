"""Turns what the processes of one round did into figures, which only compare within that round."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median

from wheelbisect.measure.reported import add_readings
from wheelbisect.measure.specs import cases_of
from wheelbisect.measure.turns import (
    FEWEST_TURNS,
    WATCHED_CALLS,
    net_seconds,
    timed_calls,
    turn_ratios,
    uses_helpers,
)
from wheelbisect.measure.workers.runner import CaseLog, SampleRunner, Values
from wheelbisect.model import Case, Metric, Sample

_CPU_BOUND = 0.8  # the share of a whole process's time that it must compute
_SHORTENED = 0.6  # a job that takes less of its usual time in slices goes by a clock of its own


def make_samples(runners: Sequence[SampleRunner], on_gpu: bool) -> list[Sample]:
    for case in cases_of(runner.spec for runner in runners):
        if case.calls:
            _fail_if_nothing_ran(runners, case)
        else:
            _add_figures(runners, case, on_gpu)
    samples = {runner: runner.sample() for runner in runners}
    importing = [runner for runner in runners if runner.imported]
    imports = _net([[runner.imported] for runner in importing])
    for runner, (seconds,) in zip(importing, imports, strict=True):
        samples[runner].import_seconds = seconds
    return list(samples.values())


def _fail_if_nothing_ran(runners: Sequence[SampleRunner], case: Case) -> None:
    """A calls file of which no call could be timed ends as most of its calls did."""
    for runner in runners:
        log = runner.logs.get(case.name)
        if log and log.is_going and runner.spec.task == "time" and runner.spec.calls is None:
            calls = log.result.by_call.values()
            if not any(each.seconds for each in calls):
                problems = Counter((each.status, each.detail) for each in calls)
                ((log.result.status, log.result.detail), _), *_ = problems.most_common()


def _add_figures(runners: Sequence[SampleRunner], case: Case, on_gpu: bool) -> None:
    """Fills in the figures of one case, in each process in which it passed."""
    logs = {}
    for runner in runners:
        log = runner.logs.get(case.name)
        if log and log.first and log.result.status == "ok":
            logs[runner] = log
    firsts = _net([[log.first] for log in logs.values()])
    timed = []
    for (runner, log), (seconds,) in zip(logs.items(), firsts, strict=True):
        if case.workload.server:
            _served(runner, case, seconds)
        elif case.command:
            _whole_process(runner, case, seconds, on_gpu)
        elif runner.spec.task in ("time", "start") and not log.restarted:
            _start_up(runner, case, seconds)
        if log.turns and runner.spec.task == "time" and not case.command:
            timed.append(log)
        figures = runner.spec.built.settings.figures
        if figures and log.readings:
            is_timed = runner.spec.task == "time" and case.name in runner.spec.primed
            add_readings(log.result, log.readings, figures, is_timed and not log.overlapped)
    if timed:
        is_regular = not any(runner.spec.pace(case).watch for runner in logs)
        _steady(timed, is_regular, runners[0].spec.built.settings.threshold)


def _net(sides: Sequence[Sequence[Values]]) -> list[list[float]]:
    """The seconds of each side's spans, without the time in which other programs had the core.

    A job's own threads also keep each other waiting, so if any side has some, nothing is taken off.
    """
    has_helpers = any(uses_helpers(spans) for spans in sides)

    def net(span: Values) -> float:
        return span["seconds"] if has_helpers else span["seconds"] - span["delay"]

    return [list(map(net, spans)) for spans in sides]


def _start_up(runner: SampleRunner, case: Case, seconds: float) -> None:
    log = runner.logs[case.name]
    # Where Python cannot keep its bytecode, every process compiles, and that does count.
    if case.name in runner.spec.primed or not log.first.get("compiled"):
        log.result.figures |= dict.fromkeys(_by_caches(runner, case, "first"), seconds)


def _by_caches(runner: SampleRunner, case: Case, warm: Metric) -> list[Metric]:
    """The metrics that a first run counts for. A job that compiles nothing is warm and cold."""
    log = runner.logs[case.name]
    metrics: list[Metric] = []
    if log.ended_empty or (runner.spec.jit_folder and case.name in runner.spec.primed):
        metrics.append(warm)
    if log.began_empty:
        metrics.append("cold")
    return metrics


def _whole_process(runner: SampleRunner, case: Case, seconds: float, on_gpu: bool) -> None:
    """Fills in a whole process's result. The search knows its warm figure as `steady`."""
    log = runner.logs[case.name]
    result = log.result
    values = log.first
    has_rule = bool(runner.spec.built.settings.figures)
    was_sliced = "sliced" in values
    computes = values.get("cpu", 0) >= _CPU_BOUND * (values["seconds"] - values["delay"])
    is_shortened = was_sliced and seconds < _SHORTENED * runner.spec.pace(case).least_wall
    result.sliceable = (was_sliced or computes) and not (on_gpu or has_rule or is_shortened)
    result.has_own_clock = is_shortened
    result.one_core = not uses_helpers([values])
    result.longest = round(seconds, 4)
    task, is_primed = runner.spec.task, case.name in runner.spec.primed
    if task in ("time", "memory") and "memory" in values:
        result.figures["memory"], result.is_rough = values["memory"], not is_primed
    # Its first run in a cell compiles Python, and that cannot be seen from here.
    if task not in ("time", "start") or not is_primed or log.overlapped:
        return
    if not (has_rule or is_shortened):  # a job's own figure need not include its start-up
        result.figures |= dict.fromkeys(_by_caches(runner, case, "steady"), seconds)
    if task == "start":  # with no slices, which `steady` may have had
        result.figures.pop("steady", None)


def _served(runner: SampleRunner, case: Case, seconds: float) -> None:
    """`seconds` are the server's start-up."""
    log, task = runner.logs[case.name], runner.spec.task
    result, is_primed = log.result, case.name in runner.spec.primed
    if task in ("time", "memory"):
        # The first run is all that every sample has, and a leak would grow with the others.
        result.figures["memory"], result.is_rough = log.turns[0]["memory"], not is_primed
    if task in ("time", "start") and is_primed and runner.spec.jit_folder:
        result.figures["first"] = seconds
    if task == "time" and log.turns[1:] and not runner.spec.built.settings.figures:
        result.figures["steady"] = fmean(turn["seconds"] for turn in log.turns[1:])


def _steady(logs: Sequence[CaseLog], is_regular: bool, threshold: float) -> None:
    """Fills in the time of a call, and the memory, from each process's turns.

    The time is a mean, since the user pays for the slow calls too. A process that left early is
    compared over the turns that it had.
    """
    call_times = []
    for log, seconds in zip(logs, _net([log.turns for log in logs]), strict=True):
        turns = zip(seconds, log.turns, strict=True)
        call_times.append([time / turn["calls"] for time, turn in turns])
    longest = max(range(len(logs)), key=lambda number: len(call_times[number]))
    reference = logs[longest]
    reference_times = call_times[longest]
    for log, times in zip(logs, call_times, strict=True):
        # One slow turn is noise, once there were enough calls for a recurring cost to show twice.
        caps = not log.result.cut_off and (is_regular or timed_calls(log) >= WATCHED_CALLS)
        common = reference_times[: max(len(times), FEWEST_TURNS)]
        drift = _mean(reference_times, caps) / _mean(common, caps)
        log.result.figures["steady"] = _mean(times, caps) * drift
        log.result.irregular = _is_irregular(log, reference, threshold)
        if not log.restarted and not log.result.cut_off:
            # A leak counts for as many calls as the reference made.
            growth = max(log.later_memory - log.first["memory"], 0)
            share = min(logs[0].result.calls / log.result.calls, 1)
            log.result.figures["memory"] = log.first["memory"] + growth * share


def _mean(times: Sequence[float], caps_slowest: bool) -> float:
    """The mean. With `caps_slowest`, the slowest time counts as the second slowest."""
    ordered = sorted(times)
    if caps_slowest and len(ordered) > 1:
        ordered[-1] = ordered[-2]
    return fmean(ordered)


def _is_irregular(log: CaseLog, reference: CaseLog, threshold: float) -> bool:
    """Whether a few turns could mislead: some calls are far slower, or the later ones are."""
    ratios = turn_ratios(log, reference)
    if log is reference or len(ratios) < FEWEST_TURNS:
        return False
    seconds = net_seconds(log.turns[: len(ratios)])
    reference_seconds = net_seconds(reference.turns[: len(ratios)])
    overall = seconds / reference_seconds * reference.turns[0]["calls"] / log.turns[0]["calls"]
    half = len(ratios) // 2
    from_slow_calls = math.log(overall) - median(ratios)
    from_slowing_down = median(ratios[half:]) - median(ratios[:half])
    return max(from_slow_calls, from_slowing_down) > math.log1p(threshold) / 2
