"""Traces both sides of a change, in processes that are never timed, to find its cause."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from wheelbisect import phrases
from wheelbisect.explanation import Cause, Change
from wheelbisect.explanation.operations import Sides, attribute, attribute_memory, is_plain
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
    def __init__(self, sampler: ProcessSampler, serial: bool) -> None:
        self._sampler, self._serial = sampler, serial
        self._rounds: dict[object, list[list[Trace]]] = {}
        self._unrewritten: set[str] = set()  # the cases whose code does not bear it

    def cause(self, change: Change, others: Sequence[Change] = ()) -> Cause:
        """One round of processes also serves the `others` of its case and cells."""
        cause = self._cause(change, others)
        if cause.profile.unexplained and change.case in self._unrewritten:
            cause.profile.unexplained = "the job's own code fails under the tracer"
        return cause

    def _cause(self, change: Change, others: Sequence[Change]) -> Cause:
        if not change.metric:
            return self._wrong_value(change) if change.is_wrong else self._failure(change)
        if change.metric == "memory":
            return self._memory(change)
        part, cold = _part(change), change.metric == "cold"
        kin = [c for c in (change, *others) if _boundary(c) == _boundary(change)]
        timed = [c for c in kin if c.metric in ("steady", "first", "cold")]
        cold |= part == "steady" and {c.metric for c in timed} == {"steady", "cold"}
        parts = {part} | {_part(c) for c in timed if not cold or c.metric != "first"}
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
        """If a cell that works fails with its code rewritten, only torch's calls are traced."""
        tracing = replace(tracing, rewrites=change.case not in self._unrewritten)
        slowest = min(change.ends or [0]) if change.at_least else None
        traces = self._sampler.trace(cells, change.case, tracing, cold, self._serial, slowest)
        may_fail = [change.bad] * (not change.metric and not change.is_wrong)
        failures = [t.failure for c, t in zip(cells, traces, strict=True) if c not in may_fail]
        if tracing.rewrites and any(each.startswith("crashed") for each in failures):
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
        before, after = ([round[side].parts[part] for round in rounds] for side in (0, 1))
        return Sides(before, after)

    def _memory(self, change: Change) -> Cause:
        """A leak shows only in later calls."""
        parts: tuple[Part, ...] = ("first",) if change.is_whole else ("first", "steady")
        found = [self._sides(change, Tracing("memory", parts), p, False, 1) for p in parts]
        if not (sides := [each for each in found if isinstance(each, Sides)]):
            return next(each for each in found if isinstance(each, Cause))
        return attribute_memory(sides, change)

    def _failure(self, change: Change) -> Cause:
        (trace,) = self.trace([change.bad], change, Tracing("time", ("first",)))
        if not (trace.failure and (call := trace.open_call)):
            why = "it fails outside any call into a package"
            why = trace.problem or (why if trace.failure else "it did not fail under the tracer")
            return Cause(Profile(problem=anonymise(why)))
        detail = phrases.clip(trace.failure.partition(": ")[2] or trace.failure, 300)
        found = Operation(call.name, anonymise(call.arguments), 1, None, None)
        found.detail = anonymise(detail)
        return Cause(Profile(), [found])

    def _wrong_value(self, change: Change) -> Cause:
        """Both sides run several times, to tell a call that is merely random."""
        cells = [*[change.good] * _ROUNDS, *[change.bad] * (_ROUNDS - 1)]
        traces = self.trace(cells, change, Tracing("outputs", ("first",)))
        if problem := next((trace.problem for trace in traces if trace.problem), ""):
            return Cause(Profile(problem=anonymise(problem)))
        files = [trace.outputs for trace in traces if trace.outputs]
        tolerance = self._sampler.values.tolerance
        found = first_differences(files[:_ROUNDS], files[_ROUNDS:], tolerance)
        why = "no call gives another output on equal inputs" * (not found)
        return Cause(Profile(unexplained=why), found)


def _boundary(change: Change) -> tuple[Cell, Cell, str]:
    return change.before, change.after, change.case


def _part(change: Change) -> Part:
    is_steady = change.metric == "steady" and not change.is_whole
    return "import" if change.case == IMPORT else "steady" if is_steady else "first"


def _unfinished(change: Change, part: Part, traces: Sequence[Trace]) -> Cause:
    """The slow side was cut off so late that the call under way must be at fault."""
    quick, slow = traces if change.is_worse else traces[::-1]
    if not (call := slow.open_call) or part not in quick.parts:
        return Cause(Profile(problem="it was cut off outside any call into a package"))
    same = [each for each in quick.parts[part].operations if each.name == call.name]
    usual = rounded(sum(each.seconds + each.waited for each in same)) if same else None
    ends = usual, rounded(call.seconds)
    before, after = ends if change.is_worse else ends[::-1]
    found = Operation(call.name, anonymise(call.arguments), 1, before, after)
    found.detail = "it was still running when it was cut off"
    return Cause(Profile(), [found])
