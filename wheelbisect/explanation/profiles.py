"""Traces both sides of a change, in processes that are never timed, to find its cause."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from wheelbisect import phrases
from wheelbisect.explanation import Cause, Change
from wheelbisect.explanation.operations import (
    Sides,
    attribute,
    attribute_memory,
    is_plain,
    kernels_of,
)
from wheelbisect.explanation.outputs import first_differences
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.measure.specs import Part, Tracing
from wheelbisect.measure.workers.recordings import Trace
from wheelbisect.model import IMPORT, Cell
from wheelbisect.redact import anonymise
from wheelbisect.result import Operation, Profile, rounded

_ROUNDS = 3
_PLAIN_CHANGE = math.log(1.5)


class Profiler:
    """Finds the calls that cause a change."""

    def __init__(self, sampler: ProcessSampler, serial: bool) -> None:
        self._sampler = sampler
        self._serial = serial
        self._rounds: dict[object, list[list[Trace]]] = {}
        self._unrewritten: set[str] = set()  # the cases that fail when their code is rewritten

    def cause(self, change: Change, others: Sequence[Change] = ()) -> Cause:
        """The cause of a change. Its traces also serve the `others` of its case and cells."""
        cause = self._cause(change, others)
        if cause.profile.unexplained and change.case in self._unrewritten:
            cause.profile.unexplained = "the job's own code fails under the tracer"
        return cause

    def _cause(self, change: Change, others: Sequence[Change]) -> Cause:
        if not change.metric:
            return self._wrong_value(change) if change.is_wrong else self._failure(change)
        if change.metric == "memory":
            return self._memory(change)
        return self._time(change, others)

    def _time(self, change: Change, others: Sequence[Change]) -> Cause:
        part = _part(change)
        timed = []
        for each in (change, *others):
            if _boundary(each) == _boundary(change) and each.metric in ("steady", "first", "cold"):
                timed.append(each)
        metrics = {each.metric for each in timed}
        # Steady calls do not depend on the caches, so they can share the cold change's traces.
        cold = change.metric == "cold" or (part == "steady" and metrics == {"steady", "cold"})
        parts = {part}
        for each in timed:
            if not (cold and each.metric == "first"):
                parts.add(_part(each))
        tracing = Tracing("time", tuple(sorted(parts)))
        sides = self._sides(change, tracing, part, cold, 1)
        if isinstance(sides, Cause):
            return sides
        if abs(change.size) < _PLAIN_CHANGE or not is_plain(sides, change):
            sides = self._sides(change, tracing, part, cold, _ROUNDS)
        if isinstance(sides, Cause):
            return sides
        libraries = None
        if sides.after[0].kernels and not sides.after[0].uses_torch:
            libraries = self._sides(change, Tracing("libraries", (part,)), part, False, 1)
        return attribute(sides, change, libraries if isinstance(libraries, Sides) else None)

    def trace(
        self, cells: Sequence[Cell], change: Change, tracing: Tracing, cold: bool = False
    ) -> list[Trace]:
        """Traces each cell. If one that works fails when rewritten, only torch's calls are seen."""
        tracing = replace(tracing, rewrites=change.case not in self._unrewritten)
        slowest = None
        if change.at_least:
            slowest = min(change.ends) if change.ends else 0
        traces = self._sampler.trace(cells, change.case, tracing, cold, self._serial, slowest)
        is_crash = not change.metric and not change.is_wrong
        may_fail = [change.bad] if is_crash else []
        statuses = []
        for cell, trace in zip(cells, traces, strict=True):
            if cell not in may_fail:
                statuses.append(trace.status)
        if tracing.rewrites and "crashed" in statuses:
            self._unrewritten.add(change.case)
            return self.trace(cells, change, tracing, cold)
        for cell, trace in zip(cells, traces, strict=True):
            if trace.failure and cell not in may_fail:
                trace.problem = f"under the tracer it ended as {trace.failure}"
        return traces

    def _sides(
        self, change: Change, tracing: Tracing, part: Part, cold: bool, count: int
    ) -> Sides | Cause:
        rounds = self._rounds.setdefault((_boundary(change), tracing, cold), [])
        while len(rounds) < count and all(part in t.parts for t in chain(*rounds)):
            rounds.append(self.trace([change.before, change.after], change, tracing, cold))
        for trace in chain(*rounds):
            if trace.is_cut_off and part not in trace.parts:
                return _unfinished(change, part, rounds[-1])
            if trace.problem or part not in trace.parts:
                why = trace.problem or "no Python process of the job ran its exit handlers"
                return Cause(Profile(problem=anonymise(why)))
        before = [traces[0].parts[part] for traces in rounds]
        after = [traces[1].parts[part] for traces in rounds]
        return Sides(before, after)

    def _memory(self, change: Change) -> Cause:
        """The cause of a change in memory. Later calls are traced too: only they show a leak."""
        parts: tuple[Part, ...] = ("first",) if change.is_whole else ("first", "steady")
        found = [self._sides(change, Tracing("memory", parts), p, False, 1) for p in parts]
        sides = [each for each in found if isinstance(each, Sides)]
        if not sides:
            return next(each for each in found if isinstance(each, Cause))
        return attribute_memory(sides, change)

    def _failure(self, change: Change) -> Cause:
        (trace,) = self.trace([change.bad], change, Tracing("time", ("first",)))
        call = trace.open_call
        if not trace.failure or not call:
            if trace.problem:
                why = trace.problem
            elif trace.failure:
                why = "it fails outside any call into a package"
            else:
                why = "it did not fail under the tracer"
            return Cause(Profile(problem=anonymise(why)))
        detail = phrases.clip(trace.detail or trace.failure, 300)
        found = Operation(call.name, anonymise(call.arguments), 1, None, None)
        found.detail = anonymise(detail)
        return Cause(Profile(), [found])

    def _wrong_value(self, change: Change) -> Cause:
        """The cause of a wrong value. Both sides run several times, to rule out random calls."""
        cells = [change.good] * _ROUNDS + [change.bad] * (_ROUNDS - 1)
        traces = self.trace(cells, change, Tracing("outputs", ("first",)))
        for trace in traces:
            if trace.problem:
                return Cause(Profile(problem=anonymise(trace.problem)))
        files = [trace.outputs for trace in traces if trace.outputs]
        tolerance = self._sampler.values.tolerance
        found, compared = first_differences(files[:_ROUNDS], files[_ROUNDS:], tolerance)
        if not found:
            calls = phrases.counted(compared, "call")
            why = f"{calls} could be compared on equal inputs, and none of those differs"
            return Cause(Profile(unexplained=why if compared else "no call could be compared"))
        if self._sampler.on_gpu:
            self._add_kernels(found, change)
        return Cause(Profile(), found)

    def _add_kernels(self, found: Sequence[Operation], change: Change) -> None:
        """They tell whether it is the same back end that gives another result."""
        sides = self._sides(change, Tracing("time", ("first",)), "first", False, 1)
        if isinstance(sides, Sides):
            for each in found:
                each.kernels = kernels_of(sides, each)


def _boundary(change: Change) -> tuple[Cell, Cell, str]:
    return change.before, change.after, change.case


def _part(change: Change) -> Part:
    if change.case == IMPORT:
        return "import"
    if change.metric == "steady" and not change.is_whole:
        return "steady"
    return "first"


def _unfinished(change: Change, part: Part, traces: Sequence[Trace]) -> Cause:
    """Blames the call that was under way when the slow side was cut off."""
    quick, slow = traces if change.is_worse else traces[::-1]
    call = slow.open_call
    if not call or part not in quick.parts:
        return Cause(Profile(problem="it was cut off outside any call into a package"))
    same = [each for each in quick.parts[part].operations if each.name == call.name]
    usual = rounded(sum(each.seconds + each.waited for each in same)) if same else None
    ends = usual, rounded(call.seconds)
    before, after = ends if change.is_worse else ends[::-1]
    found = Operation(call.name, anonymise(call.arguments), 1, before, after)
    found.detail = "it was still running when it was cut off"
    return Cause(Profile(), [found])
