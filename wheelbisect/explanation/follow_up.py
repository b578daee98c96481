"""Takes the further samples: profiles, how busy the GPU is, and the CPU's times."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from wheelbisect.config.settings import Config
from wheelbisect.explanation import SERVED, Cause, Change, FollowUp
from wheelbisect.explanation.engines import find_engines
from wheelbisect.explanation.profiles import Profiler
from wheelbisect.measure.own_tests import failing_for_the_user
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.measure.workers.outcomes import lacks_module
from wheelbisect.model import METRICS, Case, CaseResult, Cell, Metric, has_releases, label
from wheelbisect.progress import Progress
from wheelbisect.redact import redact
from wheelbisect.result import Profile
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.judge import Assessment
from wheelbisect.search.search import Outcome, noting_a_stop
from wheelbisect.search.steps import Step

_MOST_AT_A_BOUNDARY = 6
_CPU_SAMPLES = 5
_PLAINLY_SLOWER = 3  # a CPU this many times slower than the slowest cell needs no second look
_CPU_PATIENCE_SECONDS = 60


def follow_up_on(
    config: Config, outcome: Outcome, sampler: ProcessSampler, progress: Progress
) -> FollowUp:
    """If the budget or Ctrl-C ends it, the outcome says so."""
    known, follow_up = Assessment(outcome.evidence), FollowUp()
    cases = [c for c in config.cases if known.evidence.home.works(c.name) and not c.calls]
    for case in cases:
        reason = not case.reported_by and _why_uncompared(config, known.evidence, sampler, case)
        if reason:
            follow_up.uncompared[case.name] = reason
    for step in known.named_steps:
        package = step.line.package
        if has_releases(known.question.axes, package):
            url = sampler.built(step.after).environment.release_notes(package)
            follow_up.notes_urls[package, step.line.versions[step.after]] = redact(url)
    if outcome.stopped != "interrupted":
        with noting_a_stop(outcome):
            follow_up.only_fails_here = _only_failing_here(config, known, progress)
            if not config.options.no_profile:
                _find_causes(known, sampler, progress, follow_up.causes)
                if config.gpus:
                    follow_up.engines = find_engines(known, sampler, progress)
            timed = [case for case in cases if case.is_timed]
            if timed and config.gpus:
                _look_at_the_gpu(config, known, sampler, timed, progress, follow_up)
    why = "--no-profile was given" if config.options.no_profile else "the run was cut short"
    for step in known.named_steps:
        follow_up.causes.setdefault(step, Cause(Profile(problem=why)))
    return follow_up


def _only_failing_here(config: Config, known: Assessment, progress: Progress) -> list[str]:
    """The tests that fail in every cell, and are not known to fail for the user too."""
    if known.is_decided or known.question.find == "fix":
        return []
    records, failures = known.evidence.records.values(), {}
    tests = [c for c in config.cases if c.workload.suite and c.workload.name == "pytest"]
    for case in tests:
        if known.evidence.home.fails(case.name) and not any(r.passed[case.name] for r in records):
            failures[case.name] = case.function
    if not failures or not known.evidence.home.passed:
        return []
    progress.say("Running in your own environment the tests that fail in all of these")
    theirs = failing_for_the_user(config, list(failures.values()))
    # The environment at hand may not be the job's, and then lacks the same modules.
    problems = known.evidence.home.problems
    return [
        n for n, test in failures.items() if test not in theirs or lacks_module(problems[n].detail)
    ]


def _why_uncompared(config: Config, evidence: Evidence, sampler: ProcessSampler, case: Case) -> str:
    if not config.compares:
        return "--tolerance is off"
    if case.workload.suite:  # a test has its own assertions
        return "asv drops what it returns" if case.workload.name == "asv" else ""
    if case.name not in evidence.home.values:
        return "it was cut off"
    return sampler.values.uncompared(evidence.home.values[case.name])


def _find_causes(
    known: Assessment, sampler: ProcessSampler, progress: Progress, found: dict[Step, Cause]
) -> None:
    """Fills `found` as it goes, so that a run that is cut short keeps what it has."""
    counts: Counter[tuple[Cell, Cell]] = Counter()
    changes = {}
    for step in sorted(known.named_steps, key=_importance):
        counts[step.before, step.after] += 1
        # A suite's failures are mostly of one cause.
        most = 1 if step.case in known.question.untimed else _MOST_AT_A_BOUNDARY
        if step.case in known.question.calls:
            found[step] = Cause(Profile(problem="each of its calls was timed"))
        elif step.case in known.question.served:
            found[step] = Cause(Profile(problem=SERVED))
        elif counts[step.before, step.after] <= most:
            changes[step] = _change(known, step)
        else:
            found[step] = Cause(Profile(problem="its boundary has larger findings"))
    profiler = Profiler(sampler, serial=known.evidence.most_together == 1)
    for step, change in changes.items():
        culprit = tuple(pair for pair in step.after if pair not in step.before)
        progress.say(f"Profiling {step.case} with {label(culprit)}")
        found[step] = profiler.cause(change, list(changes.values()))


def _importance(step: Step) -> tuple[bool, float, int]:
    return not step.is_worse, -abs(step.change), METRICS.index(step.metric or "steady")


def _change(known: Assessment, step: Step) -> Change:
    evidence, is_whole = known.evidence, step.case in known.question.commands
    size, level, is_wrong = 0.0, None, False
    if step.metric:
        column = evidence.columns.index[step.case, step.metric]
        size = float(evidence.between(step.before, step.after).mean[column])
        if not (is_whole and known.question.prints_figure and step.metric == "steady"):
            level = math.exp(evidence[step.before].levels()[column])
    else:
        is_wrong = evidence[step.bad].problems[step.case].status == "wrong-result"
    return Change(
        *(step.before, step.after, step.case, step.metric, step.is_worse),
        is_wrong=is_wrong,
        size=size,
        level=level,
        at_least=known.was_cut_off(step),
        is_whole=is_whole,
    )


def _look_at_the_gpu(
    config: Config,
    known: Assessment,
    sampler: ProcessSampler,
    cases: Sequence[Case],
    progress: Progress,
    follow_up: FollowUp,
) -> None:
    if not (known.steps or known.is_decided):
        own = [case for case in cases if not (case.reported_by or case.workload.server)]
        progress.say("No change was found. Looking at how busy the GPU is.")
        follow_up.gpu_busy = sampler.gpu_busy(known.baseline, own) if own else {}
    if config.options.cpu_reference:
        for case in cases:
            progress.say(f"Timing {case.name} on the CPU")
            follow_up.on_cpu[case.name] = list(_time_on_cpu(config, known.evidence, sampler, case))


def _time_on_cpu(
    config: Config, evidence: Evidence, sampler: ProcessSampler, case: Case
) -> Iterator[CaseResult]:
    metrics: tuple[Metric, ...] = ("steady", "first")
    slowest = {metric: _slowest(evidence, case, metric) for metric in metrics}
    limit = config.options.timeout
    if not case.command:
        limit = min(limit, _CPU_PATIENCE_SECONDS + 10 * max(slowest.values()))
    for _ in range(_CPU_SAMPLES):
        result = sampler.on_cpu(evidence.baseline, case, limit)
        yield result
        if all(result.figures.get(m, math.inf) > _PLAINLY_SLOWER * slowest[m] for m in metrics):
            return


def _slowest(evidence: Evidence, case: Case, metric: Metric) -> float:
    column, records = evidence.columns.index[case.name, metric], evidence.records.values()
    return max((math.exp(r.levels()[column]) for r in records if r.measured()[column]), default=0)
