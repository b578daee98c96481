"""Takes the further samples: profiles, how busy the GPU is, and the CPU's times."""

import math
from collections.abc import Iterator

from wheelbisect.config.settings import Config
from wheelbisect.explanation import FollowUp
from wheelbisect.explanation.profiles import Profiler, Sides, make_profile
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.model import Case, CaseResult, Metric, OutOfTimeError
from wheelbisect.progress import Progress
from wheelbisect.result import Profile
from wheelbisect.search.state import SearchState, Step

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
        elif case.command:
            follow_up.uncompared[case.name] = "it is a whole process"
        elif reason := sampler.values.uncompared(home.values[case.name]):
            follow_up.uncompared[case.name] = reason
    recorded: dict[Step, Sides] = {}
    cases = [case for case in cases if case.is_timed]
    try:
        if cases and state.stopped != "interrupted":
            if not config.options.no_profile:
                Profiler(state, sampler, progress).profile_steps(recorded)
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
    why = why if cases else "nothing was timed"
    for step in state.distinct_steps():
        sides = recorded.get(step, Sides(problem=why))
        follow_up.profiles[step] = _profile(config, step, sides)
    return follow_up


def _profile(config: Config, step: Step, sides: Sides) -> Profile:
    ends = math.exp(step.level), math.exp(step.level + step.change)
    timed = None if step.metric in (None, "memory") else ends
    own_unit = config.figure_rule and any(c.command for c in config.cases if c.name == step.case)
    return make_profile(sides, None if own_unit else timed, step.change if timed else 0)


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
