"""Finds the fewest calls that still show a change, by running each candidate on both sides."""

import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace

from wheelbisect import nvidia
from wheelbisect.explanation import Change
from wheelbisect.explanation.operations import MAIN_SHARE
from wheelbisect.explanation.outputs import differing_attribute
from wheelbisect.explanation.profiles import Profiler
from wheelbisect.explanation.scripts import CASE, INPUTS, Body, Header, make_body, write_script
from wheelbisect.explanation.trials import Trial
from wheelbisect.measure.specs import Part, Tracing
from wheelbisect.measure.workers.recordings import Script, ScriptStep
from wheelbisect.model import IMPORT, CaseResult, Cell, Metric, shown
from wheelbisect.progress import Progress
from wheelbisect.redact import anonymise, redact_job_text
from wheelbisect.redact.public import public_axis, public_value
from wheelbisect.result import ONE_CALL_SHARE, Operation, Reproducer, by_function, rounded
from wheelbisect.search.crashes import is_alike

_MOST_OPERATIONS = 5
_MOST_LINES = 40
_MANY_CALLS = 5


@dataclass(frozen=True)
class Setting:
    """What a script's header is made from."""

    package: str
    good: str
    bad: str
    installed: Mapping[str, str]  # on the bad side
    moved: Sequence[str]  # with the package
    owners: Mapping[str, str]  # the package of each top-level module
    python: str
    device: str


class ReproducerSearch:
    def __init__(
        self,
        change: Change,
        setting: Setting,
        profiler: Profiler,
        open_trial: Callable[[Path], Trial],
        folder: Path,
        progress: Progress,
    ) -> None:
        self._change, self._setting, self._profiler = change, setting, profiler
        self._open_trial, self._folder, self._progress = open_trial, folder, progress
        self.inputs_file = folder / INPUTS
        self.best = _none("the budget ran out first")  # so far

    def run(self, operations: Sequence[Operation]) -> None:
        if operations and operations[0].share is not None:
            share, own = by_function(operations)[0]
            operations = own if share >= ONE_CALL_SHARE else []
        operations = operations[:_MOST_OPERATIONS]
        if not operations:
            self.best = _none("no single call explains the change")
            return
        if any(map(self._imports_own_code, operations)):
            self.best = _none("the change is in an import of the job's own code")
            return
        script = self._record(operations)
        self._search(script, operations)
        callers = _callers_that_add(script, operations)
        if callers and not self.best.shows:
            alone = self.best
            self._search(self._record(callers), callers)
            if not self.best.shows:
                self.best = alone

    def _imports_own_code(self, operation: Operation) -> bool:
        if not operation.name.startswith("import "):
            return False
        top = operation.name.removeprefix("import ").partition(".")[0]
        return top not in self._setting.owners and top not in sys.stdlib_module_names

    def _search(self, script: Script, operations: Sequence[Operation]) -> None:
        self._try_all(script, operations, real_inputs=False)
        if self.best.shows or not any(step.is_input for step in script.steps):
            return
        made_up = self.best
        script = self._record(operations, self.inputs_file)
        if self.inputs_file.exists() and self.inputs_file.stat().st_size:
            self._progress.say("Made-up inputs do not show it. Trying the job's own values.")
            self._try_all(script, operations, real_inputs=True)
        if not self.best.shows:
            self.best = made_up

    def _record(self, operations: Sequence[Operation], values: Path | None = None) -> Script:
        """On the bad side, unless the case does not finish there."""
        change, wanted = self._change, tuple((each.name, each.arguments) for each in operations)
        finishes = change.is_wrong or (change.metric and not change.at_least)
        is_in_call = change.metric and change.case != IMPORT
        parts: tuple[Part, ...] = ("first",) if is_in_call else ("import", "set-up", "first")
        tracing = Tracing("steps", parts, wanted, str(values or ""))
        (trace,) = self._profiler.trace([change.bad if finishes else change.good], change, tracing)
        if trace.problem:
            trace.script.problems = {0: trace.problem}
        if change.is_whole:  # its set-up was timed too
            for step in trace.script.steps:
                step.is_timed = step.wanted is not None
        return trace.script

    def _try_all(self, script: Script, operations: Sequence[Operation], real_inputs: bool) -> None:
        if not any(step.wanted is not None for step in script.steps):
            why = next(iter(script.problems.values()), "")
            self.best = _none("a script cannot make that call by itself", why)
        for text, operation in dict(self._candidates(script, operations, real_inputs)).items():
            found = self._try(text, operation)
            found.script, found.needs_inputs = text, real_inputs
            self.best = max(found, self.best, key=_strength)
            if self._is_enough(found):
                return

    def _is_enough(self, found: Reproducer) -> bool:
        """A script that shows only a little of the change may show another one."""
        least = math.exp(MAIN_SHARE * abs(self._change.size))
        return found.shows and (found.ratio or math.inf) >= least

    def _candidates(
        self, script: Script, operations: Sequence[Operation], real_inputs: bool
    ) -> Iterator[tuple[str, Operation]]:
        """The smallest first: one call, all with those arguments, and then as many as fit."""

        def write(chosen: list[ScriptStep]) -> tuple[str, Operation]:
            operation = operations[chosen[0].wanted or 0]
            chosen = sorted(chosen, key=lambda step: step.number)
            body = make_body(script.steps, chosen, differing_attribute(operation), real_inputs)
            return self._text(body, script, operation), operation

        calls = []
        for at in range(len(operations)):
            steps = [step for step in script.steps if step.wanted == at]
            if steps:
                calls.append(sorted(steps, key=lambda step: step.number))
        if not calls:
            return
        yield from map(write, (calls[0][:1], calls[0]))
        if self._change.metric:
            longer = map(write, accumulate(calls))
            yield from [each for each in longer if each[0].count("\n") <= _MOST_LINES][-1:]
        else:
            yield from map(write, calls[1:])

    def _text(self, body: Body, script: Script, operation: Operation) -> str:
        metric, shows = self._change.metric, "time"
        if not metric:
            shows = "value"
        elif operation.name.startswith("import "):
            shows = "import"
        elif metric in ("memory", "cold"):
            shows = metric
        # A package may do its harm as it is imported, by patching another.
        more = [m for m in script.imported if self._setting.owners.get(m) == self._setting.package]
        if {*more} & {module.partition(".")[0] for module in body.modules}:
            more = []
        header = make_header(self._change, self._setting, [*body.modules, *more], operation.name)
        return write_script(body, header, more, shows)

    def _try(self, text: str, operation: Operation) -> Reproducer:
        change = self._change
        if anonymise(text) != text:
            return _none("its calls hold a secret or a private name")
        file = Path(tempfile.mkdtemp(dir=self._folder), f"{CASE}.py")
        file.write_text(text, encoding="utf-8")
        if self.inputs_file.exists():
            file.with_name(INPUTS).symlink_to(self.inputs_file)
        self._progress.say(f"Trying a script of {len(text.splitlines())} lines on both sides")
        trial = self._open_trial(file)
        if not change.metric:
            return self._judge_failure(trial, operation)
        if operation.name.startswith("import "):
            return judge_timing(trial, change.bad, IMPORT, "first")
        if not (change.is_whole and change.metric == "steady"):
            return judge_timing(trial, change.bad, CASE, change.metric)
        # A process pays for a call's first time too, and for little else if it makes it seldom.
        metrics: list[Metric] = ["first", "steady"]
        one, other = metrics if operation.calls < _MANY_CALLS else metrics[::-1]
        found = judge_timing(trial, change.bad, CASE, one)
        if self._is_enough(found):
            return found
        return max(found, judge_timing(trial, change.bad, CASE, other), key=_strength)

    def _judge_failure(self, trial: Trial, operation: Operation) -> Reproducer:
        bad, failure = self._change.bad, None
        for _ in range(trial.policy.fewest_rounds - 1):
            trial.check({bad: [CASE]})
            broken, failure = trial.failure(trial.good, CASE), trial.failure(bad, CASE)
            if broken:
                return _broken(broken)
            if not failure:
                break
        if failure and self._change.is_wrong and failure.status == "wrong-result":
            summary = "its result differs"
        elif failure and not self._change.is_wrong and is_alike(failure.detail, [operation.detail]):
            summary = "it fails as the job does"
        else:
            return _none("the calls alone do not show the change")
        return Reproducer(True, anonymise(redact_job_text(failure.detail)), summary=summary)


def judge_timing(trial: Trial, bad: Cell, case: str, metric: Metric) -> Reproducer:
    fewest = trial.policy.fewest_rounds
    while True:
        trial.measure({bad: [case]}, metric)
        outcome = trial.outcome(bad, case, metric)
        failure = trial.failure(trial.good, CASE) or trial.failure(bad, CASE)
        if failure:
            return _broken(failure)
        is_hopeless = outcome.rounds >= fewest - 1 and not outcome.looks_worse
        is_vague = outcome.margin > outcome.mean / 2 and outcome.rounds < 2 * fewest
        if (outcome.is_worse and not is_vague) or is_hopeless or not outcome.is_open:
            break
    if not outcome.ratio:
        return _none("the script could not be timed")
    level = trial.level(case, metric)
    figures = rounded(level), rounded(level * outcome.ratio)
    detail = ""
    if not outcome.is_worse and outcome.looks_worse:
        detail = "the machine is too noisy to tell whether the calls alone show the change"
    elif not outcome.is_worse:
        detail = "the calls alone do not show the change"
    shown = metric, outcome.ratio, outcome.interval, figures
    return Reproducer(outcome.is_worse, detail, "", *shown, summary=detail)


def make_header(change: Change, setting: Setting, modules: Sequence[str], function: str) -> Header:
    tops = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    own = [setting.package, *setting.moved]
    packages = {setting.owners.get(top, top) for top in tops} | {*own}
    pins = {
        name: f"{name}=={setting.installed[name]}"
        for name in sorted(packages)
        if name in setting.installed
    }
    # torch requires one release of each of its libraries.
    is_held = {name: "torch" in pins and nvidia.comes_with_torch(name) for name in pins}
    overrides = [pins[name] for name in pins if is_held[name] and name == setting.package]
    dependencies = [pin for name, pin in pins.items() if not is_held[name]]
    summary = _summary(change, setting, function)
    return Header(setting.python, dependencies, overrides, summary, setting.device)


def _summary(change: Change, setting: Setting, function: str) -> str:
    good = shown(public_value(setting.package, setting.good, "(A)"))
    bad = shown(public_value(setting.package, setting.bad, "(B)"))
    release = f"{public_axis(setting.package)} {bad}"
    if change.metric:
        symptom = "takes more memory" if change.metric == "memory" else "is slower"
        claim = f"{symptom} with {release} than with {good}"
    else:
        symptom = "is wrong" if change.is_wrong else "fails"
        claim = f"{symptom} with {release}, and not with {good}"
    return f"{function} {claim}. Run `uv run repro.py` with each."


def judge_call(trial: Trial, change: Change) -> Reproducer:
    """For the script of one call of a calls file, which prints its time or else checks it."""
    if change.metric:
        found = judge_timing(trial, change.bad, CASE, "steady")
        if found.figures:
            found.figures = rounded(found.figures[0] / 1e6), rounded(found.figures[1] / 1e6)
            found.metric = change.metric
        return found
    for _ in range(trial.policy.fewest_rounds - 1):
        trial.check({change.bad: [CASE]})
    broken, failure = trial.failure(trial.good, CASE), trial.failure(change.bad, CASE)
    if broken:
        return _broken(broken)
    if not failure:
        return _none("the call alone does not show the change")
    detail = anonymise(redact_job_text(failure.detail))
    return Reproducer(True, detail, summary="it fails with the bad release, and not with the good")


def _callers_that_add(script: Script, operations: Sequence[Operation]) -> list[Operation]:
    """A call that the bad side adds may cost the same on both: the change is in its caller."""
    callers = {}
    for place, (name, arguments) in sorted(script.callers.items()):
        added = operations[place]
        if added.calls_before is not None and added.calls > added.calls_before:
            if added.name.endswith(" backward"):
                name += " backward"
            callers[name, arguments] = replace(added, name=name, arguments=arguments)
    return list(callers.values())


def _none(summary: str, detail: str = "") -> Reproducer:
    """Only the detail may quote the job."""
    return Reproducer(False, anonymise(redact_job_text(detail)) or summary, summary=summary)


def _broken(failure: CaseResult) -> Reproducer:
    summary = "without the rest of the job, the calls do not work"
    return _none(
        summary, f"without the rest of the job, it ends as {failure.status}: {failure.detail}"
    )


def _strength(found: Reproducer) -> tuple[bool, float]:
    if not found.shows:
        return False, 0
    return True, found.ratio or 0
