"""From what the processes of one round did to their figures, which only compare within it."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from wheelbisect.measure.turns import (
    FEWEST_TURNS,
    WATCHED_CALLS,
    timed_calls,
    turn_ratios,
    uses_helpers,
)
from wheelbisect.measure.workers.runner import CaseLog, SampleRunner, Values
from wheelbisect.model import Case, Metric, Sample

_CPU_BOUND = 0.8  # the share of a whole process's time that it must compute
_SHORTENED = 0.6  # a job that takes less of its usual time in slices goes by a clock of its own


def make_samples(runners: Sequence[SampleRunner], on_gpu: bool) -> list[Sample]:
    for case in {case.name: case for r in runners for case in r.spec.cases}.values():
        logs = {r: log for r in runners if (log := r.logs.get(case.name)) and log.first}
        logs = {runner: log for runner, log in logs.items() if log.result.status == "ok"}
        firsts = dict(zip(logs, _net([[log.first] for log in logs.values()]), strict=True))
        for runner, log in logs.items():
            if case.command:
                _whole_process(runner, case, firsts[runner][0], on_gpu)
            elif runner.spec.task in ("time", "start") and not log.restarted:
                _start_up(runner, case, firsts[runner][0])
        timed = [log for r, log in logs.items() if log.turns and r.spec.task == "time"]
        if timed:
            is_regular = not any(runner.spec.pace(case).watch for runner in logs)
            _steady(timed, is_regular, runners[0].spec.built.settings.threshold)
    samples = {runner: runner.sample() for runner in runners}
    imports = {r: [r.imported] for r in runners if r.imported}
    for runner, (seconds,) in zip(imports, _net(list(imports.values())), strict=True):
        samples[runner].import_seconds = seconds
    return list(samples.values())


def _net(spans: Sequence[Sequence[Values]]) -> list[list[float]]:
    """Without the time in which other programs had the core.

    A job's own threads also keep each other waiting, so if any side has some, nothing is taken off.
    """
    share = 0 if any(map(uses_helpers, spans)) else 1
    return [[span["seconds"] - share * span["delay"] for span in each] for each in spans]


def _start_up(runner: SampleRunner, case: Case, seconds: float) -> None:
    log = runner.logs[case.name]
    # Where Python cannot keep its bytecode, every process compiles, and that does count.
    if case.name in runner.spec.primed or not log.first.get("compiled"):
        log.result.figures |= dict.fromkeys(_by_caches(runner, case, "first"), seconds)


def _by_caches(runner: SampleRunner, case: Case, warm: Metric) -> list[Metric]:
    """A job that compiles nothing is warm and cold at once."""
    log, spec = runner.logs[case.name], runner.spec
    is_warm = log.ended_empty or (bool(spec.jit_folder) and case.name in spec.primed)
    cold: list[Metric] = ["cold"] * log.began_empty
    return [warm] * is_warm + cold


def _whole_process(runner: SampleRunner, case: Case, seconds: float, on_gpu: bool) -> None:
    """The search knows a whole process's warm figure as its `steady`."""
    log, pace = runner.logs[case.name], runner.spec.pace(case)
    result, values = log.result, log.first
    has_rule = bool(runner.spec.built.settings.figure_rule)
    computes = values.get("cpu", 0) >= _CPU_BOUND * (values["seconds"] - values["delay"])
    is_shortened = "sliced" in values and seconds < _SHORTENED * pace.least_wall
    result.sliceable = not (on_gpu or has_rule or is_shortened) and ("sliced" in values or computes)
    result.one_core = not uses_helpers([values])
    result.longest = round(seconds, 4)
    # Its first run in a cell compiles Python, and that cannot be seen from here.
    if runner.spec.task in ("time", "start") and case.name in runner.spec.primed:
        if has_rule:  # which need not include its start-up, and so has no cold figure
            result.figures = {"steady": log.own_figure} if log.own_figure else {}
        elif not is_shortened:
            result.figures = dict.fromkeys(_by_caches(runner, case, "steady"), seconds)
        if runner.spec.task == "start":  # with no slices, which `steady` may have had
            result.figures.pop("steady", None)
        elif "memory" in values:
            result.figures["memory"] = values["memory"]


def _steady(logs: Sequence[CaseLog], is_regular: bool, threshold: float) -> None:
    """The mean of the calls, since the user pays for the slow ones too.

    One that left early is compared over the turns that it had.
    """
    seconds = _net([log.turns for log in logs])
    calls = [
        [time / turn["calls"] for time, turn in zip(times, log.turns, strict=True)]
        for times, log in zip(seconds, logs, strict=True)
    ]
    longest = max(range(len(logs)), key=lambda number: len(calls[number]))
    reference, usual = logs[longest], calls[longest]
    for log, own in zip(logs, calls, strict=True):
        # One slow turn is the moment's. A cost that comes again has been given time to.
        spares = not log.result.cut_off and (is_regular or timed_calls(log) >= WATCHED_CALLS)
        common = usual[: max(len(own), FEWEST_TURNS)]
        speed = _mean(usual, spares) / _mean(common, spares)
        log.result.figures["steady"] = _mean(own, spares) * speed
        log.result.irregular = _is_irregular(log, reference, threshold)
        if not log.restarted and not log.result.cut_off:
            # A leak counts for as many calls as the reference made.
            growth = max(log.later_memory - log.first["memory"], 0)
            share = min(logs[0].result.calls / log.result.calls, 1)
            log.result.figures["memory"] = log.first["memory"] + growth * share


def _mean(times: Sequence[float], spares_slowest: bool) -> float:
    *rest, slowest = sorted(times)
    return fmean([*rest, rest[-1] if spares_slowest and rest else slowest])


def _is_irregular(log: CaseLog, reference: CaseLog, threshold: float) -> bool:
    """Whether a few turns could mislead: some calls are far slower, or the later ones are."""
    ratios = turn_ratios(log, reference)
    if log is reference or len(ratios) < FEWEST_TURNS:
        return False
    own, usual = (
        sum(t["seconds"] - t["delay"] for t in e.turns[: len(ratios)]) for e in (log, reference)
    )
    whole = math.log(own / usual * reference.turns[0]["calls"] / log.turns[0]["calls"])
    early, late = median(ratios[: len(ratios) // 2]), median(ratios[len(ratios) // 2 :])
    return max(whole - median(ratios), late - early) > math.log1p(threshold) / 2
