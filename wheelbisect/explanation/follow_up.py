"""Takes the further samples: profiles, how busy the GPU is, and the CPU's times."""

import math
from collections import Counter
from collections.abc import Iterator

from wheelbisect.config.settings import Config
from wheelbisect.explanation import Cause, Change, FollowUp
from wheelbisect.explanation.profiles import Profiler
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.model import METRICS, Case, CaseResult, Cell, Metric, OutOfTimeError, label
from wheelbisect.progress import Progress
from wheelbisect.result import Profile
from wheelbisect.search.state import SearchState, Step

_MOST_AT_A_BOUNDARY = 6
_CPU_SAMPLES = 5
_PLAINLY_SLOWER = 3  # a CPU this many times slower than the slowest cell needs no second look
_CPU_PATIENCE_SECONDS = 60


def follow_up_on(
    config: Config, state: SearchState, sampler: ProcessSampler, progress: Progress
) -> FollowUp:
    home, follow_up = state.evidence[state.baseline], FollowUp()
    cases = [case for case in config.cases if home.works(case.name)]
    for case in cases:
        if not config.compares:
            follow_up.uncompared[case.name] = "--tolerance is off"
        elif case.workload.suite:
            if case.workload.name == "asv":  # a test has its own assertions
                follow_up.uncompared[case.name] = "asv drops what it returns"
        elif case.name not in home.values:
            follow_up.uncompared[case.name] = "it was cut off"
        elif reason := sampler.values.uncompared(home.values[case.name]):
            follow_up.uncompared[case.name] = reason
    cases = [case for case in cases if case.is_timed]
    try:
        if not config.options.no_profile and state.stopped != "interrupted":
            _find_causes(config, state, sampler, progress, follow_up.causes)
        if cases and state.stopped != "interrupted":
            if config.gpus and not state.steps:
                progress.say("No change was found. Looking at how busy the GPU is.")
                follow_up.gpu_busy = sampler.gpu_busy(state.baseline, cases)
            for case in cases if config.gpus and config.options.cpu_reference else ():
                progress.say(f"Timing {case.name} on the CPU")
                follow_up.on_cpu[case.name] = list(_time_on_cpu(config, state, sampler, case))
    except OutOfTimeError:
        state.stopped = "budget"
    except KeyboardInterrupt:
        state.stopped = "interrupted"
    why = "--no-profile was given" if config.options.no_profile else "the run was cut short"
    for step in state.distinct_steps():
        follow_up.causes.setdefault(step, Cause(Profile(problem=why)))
    return follow_up


def _find_causes(
    config: Config,
    state: SearchState,
    sampler: ProcessSampler,
    progress: Progress,
    found: dict[Step, Cause],
) -> None:
    """Fills `found` as it goes, so that a run that is cut short keeps what it has."""
    counts: Counter[tuple[Cell, Cell]] = Counter()
    changes = {}
    for step in sorted(state.distinct_steps(), key=_importance):
        counts[step.before, step.after] += 1
        # A suite's failures are mostly of one cause.
        most = 1 if step.case in state.question.untimed else _MOST_AT_A_BOUNDARY
        if counts[step.before, step.after] <= most:
            changes[step] = _change(config, state, step)
        else:
            found[step] = Cause(Profile(problem="its boundary has larger findings"))
    profiler = Profiler(sampler, serial=state.company == 1)
    for step, change in changes.items():
        where = f"{label(step.before, state.baseline)} -> {step.line.versions[step.after]}"
        progress.say(f"Profiling {where}: {step.case} {step.metric or ''}".strip())
        found[step] = profiler.cause(change, list(changes.values()))


def _importance(step: Step) -> tuple[bool, bool, float, int]:
    metric = METRICS.index(step.metric) if step.metric else -1
    return not step.worse, bool(step.metric), -abs(step.change), metric


def _change(config: Config, state: SearchState, step: Step) -> Change:
    is_whole = any(case.command for case in config.cases if case.name == step.case)
    own_unit = is_whole and config.figure_rule and step.metric == "steady"
    problem = state.evidence[step.after if step.worse else step.before].problems.get(step.case)
    return Change(
        *(step.before, step.after, step.case, step.metric, step.worse),
        is_wrong=bool(not step.metric and problem and problem.status == "wrong-result"),
        size=step.change,
        level=math.exp(step.level) if step.metric and not own_unit else None,
        at_least=step.at_least,
        is_whole=is_whole,
    )


def _time_on_cpu(
    config: Config, state: SearchState, sampler: ProcessSampler, case: Case
) -> Iterator[CaseResult]:
    metrics: tuple[Metric, ...] = ("steady", "first")
    slowest = {metric: _slowest(state, case, metric) for metric in metrics}
    limit = config.options.timeout
    if not case.command:
        limit = min(limit, _CPU_PATIENCE_SECONDS + 10 * max(slowest.values()))
    for _ in range(_CPU_SAMPLES):
        result = sampler.on_cpu(state.baseline, case, limit)
        yield result
        if all(result.figures.get(m, math.inf) > _PLAINLY_SLOWER * slowest[m] for m in metrics):
            return


def _slowest(state: SearchState, case: Case, metric: Metric) -> float:
    column, records = state.columns.index[case.name, metric], state.evidence.records.values()
    return max((math.exp(r.levels()[column]) for r in records if r.measured[column]), default=0)
