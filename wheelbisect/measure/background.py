"""What is learnt after the search, to help a reader weigh its result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from wheelbisect.measure.profiles import Profiler, Sides
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.plan.cases import Case
from wheelbisect.plan.plan import Plan
from wheelbisect.progress import Progress
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import CaseResult, Metric, OutOfTimeError, Step

_CPU_SAMPLES = 5
_PLAINLY_SLOWER = 3  # a CPU this many times slower than the slowest cell needs no second look
_CPU_PATIENCE_SECONDS = 60


@dataclass
class Background:
    profiles: dict[Step, Sides] = field(default_factory=dict)
    # These are keyed by case.
    uncompared: dict[str, str] = field(default_factory=dict)
    on_cpu: dict[str, list[CaseResult]] = field(default_factory=dict)
    gpu_busy: dict[str, float] = field(default_factory=dict)


def look_further(
    plan: Plan, inquiry: Inquiry, sampler: ProcessSampler, progress: Progress
) -> Background:
    home, background = inquiry.evidence[inquiry.baseline], Background()
    cases = [case for case in plan.settings.cases if case.name in home.passed]
    for case in cases:
        if not plan.settings.compares:
            background.uncompared[case.name] = "--tolerance is off"
        elif case.command:
            background.uncompared[case.name] = "it is a whole process"
        elif reason := sampler.values.uncompared(home.values[case.name]):
            background.uncompared[case.name] = reason
    if not cases or inquiry.stopped == "interrupted":
        return background
    try:
        if plan.settings.profiles:
            Profiler(inquiry, sampler, progress).profile_steps(background.profiles)
        if plan.gpu and not inquiry.steps:
            progress.say("No change was found. Looking at how busy the GPU is.")
            background.gpu_busy = sampler.gpu_busy(inquiry.baseline, cases)
        for case in cases if plan.gpu and plan.settings.cpu_reference else ():
            progress.say(f"Timing {case.name} on the CPU")
            background.on_cpu[case.name] = list(_time_on_cpu(plan, inquiry, sampler, case))
    except OutOfTimeError:
        inquiry.stopped = "budget"
    except KeyboardInterrupt:
        inquiry.stopped = "interrupted"
    return background


def _time_on_cpu(
    plan: Plan, inquiry: Inquiry, sampler: ProcessSampler, case: Case
) -> Iterator[CaseResult]:
    metrics: tuple[Metric, ...] = ("steady", "first")
    slowest = {metric: _slowest(inquiry, case, metric) for metric in metrics}
    limit = plan.settings.timeout
    if not case.command:
        limit = min(limit, _CPU_PATIENCE_SECONDS + 10 * max(slowest.values()))
    for _ in range(_CPU_SAMPLES):
        result = sampler.on_cpu(inquiry.baseline, case, limit)
        yield result
        if all(result.figures.get(m, math.inf) > _PLAINLY_SLOWER * slowest[m] for m in metrics):
            return


def _slowest(inquiry: Inquiry, case: Case, metric: Metric) -> float:
    column, records = inquiry.columns.index[case.name, metric], inquiry.evidence.records.values()
    return max((math.exp(r.levels()[column]) for r in records if r.measured[column]), default=0)
