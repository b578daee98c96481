"""What a report says of a finding's cause, its reproducer and its workarounds."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from wheelbisect import phrases
from wheelbisect.model import shown
from wheelbisect.render import tables
from wheelbisect.render.tables import Code, Table
from wheelbisect.result import (
    ONE_CALL_SHARE,
    Finding,
    Operation,
    Profile,
    Reproducer,
    Result,
    Shift,
    Workaround,
    by_function,
)

_STRIDES = re.compile(r" strides \[.*?\]")
_BENCHMARK = "torch.backends.cudnn.benchmark = True"
_MOST_ROWS = 8
_LONGEST_ARGUMENTS = 240


@dataclass(frozen=True)
class CostRow:
    """What one call, kernel or function costs on each side of a finding."""

    name: str
    kind: Literal["call", "library call", "kernel", "function"]
    change: str
    before: str
    after: str

    @property
    def is_call(self) -> bool:
        return self.kind in ("call", "library call")


def cause(finding: Finding) -> str:
    """The cause in one line, for the headline. Empty where the profile does not tell."""
    profile = finding.profile or Profile()
    operations = finding.operations
    if not operations:
        if profile.unexplained:
            return f"no single call explains it: {profile.unexplained}"
        return _place(profile)
    if operations[0].share is None:
        return f"{signature(operations[0])}: {operations[0].detail}{_backends(operations[0])}"
    functions = by_function(operations)
    if not is_one_call(finding):
        shares = [f"{calls[0].name} {share:.0%}" for share, calls in functions]
        return f"no single call explains it; the largest shares are {phrases.listing(shares, 3)}"
    share, calls = functions[0]
    first = calls[0]
    text = signature(replace(first, arguments=_STRIDES.sub("", first.arguments)))
    if len(calls) > 1:
        text += f" and {phrases.counted(len(calls) - 1, 'other shape')}"
    count = phrases.counted(sum(each.calls for each in calls), "call")
    text += f", {count}, {_cost(calls)}, {share:.0%} of the change{_backends(first)}"
    if first.functions:
        return f"{text}; the time is in {first.functions[0].name}"
    place = _place(profile)
    return f"{text}; {place}" if place else text


def _backends(operation: Operation) -> str:
    if "attention" not in operation.name:
        return ""
    before = [each.name for each in operation.kernels if each.before]
    move = phrases.backend_move(before, [each.name for each in operation.kernels if each.after])
    return move and f"; it {move}"


def is_one_call(finding: Finding) -> bool:
    """Whether the calls of one function explain the finding."""
    if not finding.operations:
        return False
    if finding.operations[0].share is None:  # it fails, is wrong, or was cut off
        return True
    share, _ = by_function(finding.operations)[0]
    return share >= ONE_CALL_SHARE


def signature(operation: Operation) -> str:
    if operation.name.startswith("import "):
        return operation.name
    return f"{operation.name}({phrases.clip(operation.arguments, _LONGEST_ARGUMENTS)})"


def _cost(operations: Sequence[Operation]) -> str:
    peaks = [each.bytes for each in operations if each.bytes]
    if peaks:
        return " -> ".join(phrases.size(sum(side)) for side in zip(*peaks, strict=True))
    before = sum(each.before or 0 for each in operations)
    after = sum(each.after or 0 for each in operations)
    times = [phrases.seconds(total) if total else "not made" for total in (before, after)]
    # The tracer has its cost, so these can exceed the job's own times.
    return " -> ".join(times) + " when traced"


def _place(profile: Profile) -> str:
    if not profile.where or not profile.gpu_seconds:
        return ""
    if profile.where == "host":
        if _compiles(profile):
            return "the time is on the host, in a start-up that compiles"
        return "the time is on the host"
    place = "the host and on the GPU" if profile.where == "both" else "the GPU"
    if any(each.before is None for each in profile.kernels):
        place += ", where other kernels run"
    return f"the time is on {place}"


def explain(result: Result, finding: Finding) -> str:
    boundary, profile = tables.boundary(finding), finding.profile
    subject = (
        f"{boundary}, {phrases.figure_name(result, finding)}, {phrases.change(result, finding)}"
    )
    if not profile or (profile.problem and not profile.seconds):
        why = profile.problem if profile else "this result is from a release that took no profiles"
        return f"{subject}: not profiled, since {why}."
    why = cause(finding)
    sentence = f"{subject}: {why}." if why else f"{subject}."
    return " ".join([sentence, *_details(finding, profile)])


def _details(finding: Finding, profile: Profile) -> Iterator[str]:
    unit = "The process" if finding.metric == "wall" else "A call"
    if profile.seconds and finding.kind in ("slower", "faster"):
        text = f"{unit} went {_move(profile.seconds)}"
        if profile.gpu_seconds:
            text += f", and the GPU's work in it {_move(profile.gpu_seconds)}"
        yield f"{text}."
        if not (profile.where or profile.problem or profile.unexplained or finding.operations):
            yield "So the change did not show under the profiler."
    if profile.compiled_bytes and _compiles(profile):
        before, after = (f"{count / 1024:,.0f} KiB" for count in profile.compiled_bytes)
        yield f"It compiled {before} into the empty JIT caches before, and {after} after."
    if profile.problem:
        yield f"The kernels could not be listed: {profile.problem}."
    elif profile.gpu_seconds and not profile.kernels:
        yield "The same kernels ran, and none changed much."


def costs_table(finding: Finding) -> Table:
    rows = [[Code(r.name), r.kind, r.change, r.before, r.after] for r in cost_rows(finding)]
    return Table("", ["name", "what", "change", shown(finding.before), shown(finding.after)], rows)


def cost_rows(finding: Finding) -> Iterator[CostRow]:
    """Each call, with its kernels and functions under it. With no call, those of the whole case."""
    profile = finding.profile or Profile()
    operations = [each for each in finding.operations if each.share is not None][:_MOST_ROWS]
    seen = set()
    for each in operations:
        if each.bytes:
            before, after = map(phrases.size, each.bytes)
        else:
            before, after = _seconds(each.before), _seconds(each.after)
        yield CostRow(signature(each), "call", _calls(each), before, after)
        if each.name not in seen:
            seen.add(each.name)
            yield from _shift_rows("kernel", each.kernels)
            yield from _shift_rows("function", each.functions)
    if not operations:
        kernels = _shift_rows("kernel", profile.kernels)
        functions = _shift_rows("function", profile.functions)
        yield from (functions + kernels if profile.where == "host" else kernels + functions)
    library_calls = [call for call in profile.library_calls if call not in operations]
    for each in library_calls[:_MOST_ROWS]:
        before, after = _seconds(each.before), _seconds(each.after)
        yield CostRow(signature(each), "library call", _calls(each), before, after)


def _calls(operation: Operation) -> str:
    share = f", {operation.share:.0%} of it" if operation.share else ""
    return phrases.counted(operation.calls, "call") + share


def _shift_rows(kind: Literal["kernel", "function"], shifts: Sequence[Shift]) -> list[CostRow]:
    return [
        CostRow(phrases.kernel(s.name), kind, _change(s), _seconds(s.before), _seconds(s.after))
        for s in shifts[:_MOST_ROWS]
    ]


def remedies(result: Result, finding: Finding) -> Iterator[tuple[str, str]]:
    """What `explain` found, for the headline."""
    if not finding.reproducer:
        return
    yield from (("Caveat", caveat) for caveat in finding.caveats)
    text = reproduction(result, finding.reproducer)
    if not finding.reproducer.shows or _lacks_inputs(finding.reproducer):
        text = f"none: {text}"
    yield "Reproducer", text
    if finding.engines and not finding.calls:  # whose own line has them
        yield "Engines", phrases.engines(finding.engines)
    lesson = heuristic_or_kernels(finding)
    if lesson:
        yield "At fault", lesson
    if finding.calls and finding.metric == "cold":  # for which none is tried
        return
    cures = [each for each in finding.workarounds if each.cures]
    for each in cures:
        name = "Fixed in" if each.kind == "release" else "Workaround"
        yield name, f"{each.setting} ({verdict_on(each)})"
    if not cures:
        yield "Workaround", _no_cure(finding.workarounds)


def heuristic_or_kernels(finding: Finding) -> str:
    """With `benchmark`, torch times cuDNN's engines itself. Empty if that did not tell."""
    for each in finding.workarounds:
        if each.setting == _BENCHMARK and finding.kind == "slower" and finding.metric == "steady":
            if each.cures:
                return "cuDNN's heuristic: cudnn.benchmark still finds as fast a kernel"
            if each.settled and each.interval and each.interval[0] > 1 and each.ratio:
                return "the kernels: cudnn.benchmark finds none as fast as before"
    return ""


def _no_cure(tried: Sequence[Workaround]) -> str:
    unsettled = [each.setting for each in tried if not each.settled]
    if unsettled:
        return f"none is known: it was not settled whether {phrases.listing(unsettled, 2)} cures it"
    if len(tried) > 1:
        return f"none of the {len(tried)} that were tried cures it"
    if tried:
        return f"none: {tried[0].setting} does not cure it"
    return "none: no known switch bears on it, and there is no newer release"


def reproduction(result: Result, found: Reproducer) -> str:
    """What the reproducer shows, or why there is none."""
    figures = found.detail
    if found.metric and found.ratio and found.figures:
        ends = " -> ".join(phrases.amount(result, end, "", found.metric) for end in found.figures)
        figures = f"{found.metric} {ends}, {phrases.ratio_text(found.ratio, found.interval)}"
    if not found.shows:
        return f"{found.detail} ({figures})" if found.ratio else found.detail
    if _lacks_inputs(found):
        return (
            f"the change needs the job's own values ({figures}). To write it with them, add"
            " --save-inputs."
        )
    lines = phrases.counted(len(found.script.splitlines()), "line")
    inputs = ", with the job's own values in inputs.pickle" if found.has_inputs else ""
    return f"repro.py, {lines}{inputs}: {figures}"


def _lacks_inputs(found: Reproducer) -> bool:
    return found.needs_inputs and not found.has_inputs


def verdict_on(workaround: Workaround) -> str:
    parts = []
    if workaround.detail:
        parts.append(phrases.clip(workaround.detail, _LONGEST_ARGUMENTS))
    if workaround.ratio:
        ratio = phrases.ratio_text(workaround.ratio, workaround.interval)
        parts.append(f"{ratio} of the good side")
    return "; ".join(parts) or "it passes, as the good side does"


def workarounds_table(finding: Finding) -> Table:
    rows = [
        [Code(each.setting), _cures(each), verdict_on(each)]
        for each in sorted(finding.workarounds, key=lambda each: not each.cures)
    ]
    return Table("Tried on the bad side", ["setting", "cures", "result"], rows)


def _cures(workaround: Workaround) -> str:
    if not workaround.settled:
        return "not settled"
    return "yes" if workaround.cures else "no"


def _compiles(profile: Profile) -> bool:
    return any(profile.compiled_bytes or ())


def _change(shift: Shift) -> str:
    if shift.before is None:
        return "appeared"
    if shift.after is None:
        return "vanished"
    return "slower" if shift.after > shift.before else "faster"


def _move(pair: tuple[float, float]) -> str:
    return f"from {_seconds(pair[0])} to {_seconds(pair[1])}"


def _seconds(value: float | None) -> str:
    return "" if value is None else phrases.seconds(value)
