"""The loop: ask the rules for a request, take its rounds, and add them to the evidence."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from wheelbisect import phrases
from wheelbisect.model import OutOfTimeError, Question, Stopped, shown
from wheelbisect.policy import Policy
from wheelbisect.progress import Progress, Stage
from wheelbisect.search.confirmation import decide
from wheelbisect.search.evidence import Evidence, Sampler
from wheelbisect.search.judge import Assessment
from wheelbisect.search.requests import Request
from wheelbisect.search.rules import RULES, Rule, next_request, retry_alone
from wheelbisect.search.steps import Step


@dataclass
class Outcome:
    """What a search has found out, also when it was cut short."""

    evidence: Evidence
    stopped: Stopped | None = None
    given_up: dict[str, str] = field(default_factory=dict)  # an installed baseline that proved bad


def search_range(
    question: Question, policy: Policy, sampler: Sampler, progress: Progress
) -> Outcome:
    outcome = Outcome(Evidence(question, policy, sampler))
    with noting_a_stop(outcome):
        search(outcome.evidence, progress, until=lambda: _is_baseline_bad(outcome.evidence))
        if _is_baseline_bad(outcome.evidence):
            progress.say("What is installed is no good baseline. Going on from the oldest release.")
            chosen = {p: v for p, v in question.baselines.items() if question.is_chosen(p)}
            outcome.given_up = {p: v for p, v in question.baselines.items() if p not in chosen}
            outcome.evidence = Evidence(replace(question, baselines=chosen), policy, sampler)
            search(outcome.evidence, progress)
    return outcome


@contextmanager
def noting_a_stop(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except OutOfTimeError:
        outcome.stopped = "budget"
    except KeyboardInterrupt:
        outcome.stopped = "interrupted"


def search(
    evidence: Evidence,
    progress: Progress,
    rules: Sequence[Rule] = RULES,
    until: Callable[[], object] = lambda: False,
) -> None:
    """A spent budget or Ctrl-C ends it with an error, and the evidence keeps what is known."""
    while not until():
        found = next_request(evidence, rules)
        if not found:
            return
        rule, request = found
        evidence.seconds[rule.__name__] += take(request, evidence, progress)


def take(request: Request, evidence: Evidence, progress: Progress) -> float:
    """Returns the seconds that it cost, by the samples' own clocks, so that a run replays."""
    progress.stage(Stage(request.stage, request.detail, request.samples_left))
    sampler, confirmation = evidence.sampler, request.confirmation
    if confirmation and confirmation not in evidence.confirmations:
        evidence.begin(confirmation)
    if request.vet:
        sampler.vet(*request.vet)
        evidence.vetted.add(request.vet)
    together, seconds = evidence.most_together, 0.0
    waiting = [round for round in request.rounds if round.cases] * request.repeats
    at_once = max(sampler.width, len(request.rounds))
    for start in range(0, len(waiting), at_once):
        rounds = waiting[start : start + at_once]
        for round, samples in zip(rounds, sampler.take(rounds), strict=True):
            if confirmation:
                confirmation.rounds.append(len(evidence.rounds))
            evidence.add(round, samples)
            seconds += sum(sample.seconds + sample.build_seconds for sample in samples)
            progress.advance(len(samples), sum(sample.seconds for sample in samples) / len(rounds))
    for cell, columns in request.needs.items():
        if cell in evidence.records:
            evidence[cell].asked += columns * request.repeats
    if len(evidence.crowded) > 1 and evidence.most_together < together:
        most = evidence.most_together
        progress.say(f"The job fails beside its copies, so at most {most} run at once.")
    if confirmation:
        for step in decide(evidence, confirmation):
            _vet(evidence, step)
            if not evidence.question.symptom:
                progress.say(f"Confirmed: {_describe(evidence, step)}")
    return seconds


def take_and_isolate(request: Request | None, evidence: Evidence, progress: Progress) -> bool:
    """For a caller with requests of its own. Returns whether there was one."""
    was_asked = bool(request)
    while request:
        take(request, evidence, progress)
        request = retry_alone(evidence)
    return was_asked


def _is_baseline_bad(evidence: Evidence) -> bool:
    """Whether a baseline that is only what was installed has turned out to be at fault."""
    question, home = evidence.question, evidence.home
    assumed = question.assumed & question.baselines.keys()
    if not assumed or question.find == "fix":
        return False
    if home.is_dead and home.failures.total():
        return True
    known = Assessment(evidence)
    for each in known.calls.confirmed:
        is_behind = each.line.position[each.after] <= known.home_position(each.line)
        if (
            each.line.package in assumed
            and is_behind
            and each.is_worse
            and known.calls.is_large(each)
        ):
            return True
    for step in known.steps:
        problem = evidence[step.before].problems.get(step.case)
        is_changed = problem and problem.status == "wrong-result"  # which value is right is open
        is_behind = step.line.position[step.after] <= known.home_position(step.line)
        if step.line.package in assumed and is_behind and (step.is_worse or is_changed):
            return True
    return False


def _vet(evidence: Evidence, step: Step) -> None:
    """A job that gives up early would look fast, or would seem to give another result."""
    if step.metric:
        evidence.sampler.vet(step.good, step.bad, step.case)
    elif evidence[step.bad].problems[step.case].status == "wrong-result":
        evidence.sampler.vet(step.bad, step.good, step.case)
        evidence.sampler.vet(step.good, step.bad, step.case)


def _describe(evidence: Evidence, step: Step) -> str:
    before, after = (shown(step.line.versions[cell]) for cell in (step.before, step.after))
    package = f"{step.line.package} " if step.line.package else ""
    if step.metric:
        # Its figure is left to the report, which may have more rounds to go by.
        how = phrases.direction(step.metric, step.is_worse)
        figure = step.case if step.metric == "steady" else f"{step.case} {step.metric}"
        return f"{package}{before} -> {after}, {figure}: {how}"
    how = "works"
    if step.is_worse:
        is_wrong = evidence[step.after].problems[step.case].status == "wrong-result"
        how = "is wrong" if is_wrong else "fails"
    return f"{step.case} {how} with {package}{after}"
