"""What a report says of a finding's cause, its reproducer and its workarounds."""

import re
from collections.abc import Iterator, Sequence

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
_MOST_ROWS = 8
_LONGEST_ARGUMENTS = 240


def cause(finding: Finding) -> str:
    """For the headline. Empty where the profile does not tell."""
    profile, operations = finding.profile or Profile(), finding.operations
    if not operations:
        if profile.unexplained:
            return f"no single call explains it: {profile.unexplained}"
        return _place(profile)
    if operations[0].share is None:
        return f"{signature(operations[0])}: {operations[0].detail}"
    (share, own), *others = by_function(operations)
    shapes = f" and {phrases.counted(len(own) - 1, 'other shape')}" * (len(own) > 1)
    if share < ONE_CALL_SHARE:
        shares = (f"{each[0].name} {part:.0%}" for part, each in [(share, own), *others])
        return f"no single call explains it; the largest shares are {phrases.listing(shares, 3)}"
    calls = phrases.counted(sum(each.calls for each in own), "call")
    brief = signature(replace(own[0], arguments=_STRIDES.sub("", own[0].arguments)))
    text = f"{brief}{shapes}, {calls}, {_cost(own)}, {share:.0%} of the change"
    grown = [f"the time is in {each.name}" for each in own[0].functions[:1]]
    return "; ".join([text, *(grown or filter(None, [_place(profile)]))])


def signature(operation: Operation) -> str:
    arguments = phrases.clip(operation.arguments, _LONGEST_ARGUMENTS)
    return operation.name + f"({arguments})" * (not operation.name.startswith("import "))


def _cost(operations: Sequence[Operation]) -> str:
    if peaks := [each.bytes for each in operations if each.bytes]:
        return " -> ".join(phrases.size(sum(side)) for side in zip(*peaks, strict=True))
    ends = zip(*((each.before or 0, each.after or 0) for each in operations), strict=True)
    times = (phrases.seconds(sum(side)) if any(side) else "not made" for side in ends)
    # The tracer has its cost, so these can exceed the job's own times.
    return " -> ".join(times) + " when traced"


def _place(profile: Profile) -> str:
    if not profile.where or not profile.gpu_seconds:
        return ""
    how = ", where other kernels run" * any(each.before is None for each in profile.kernels)
    if profile.where == "host":
        return "the time is on the host" + (", in a start-up that compiles" * _compiles(profile))
    return f"the time is on {'the host and on ' * (profile.where == 'both')}the GPU{how}"


def explain(result: Result, finding: Finding) -> str:
    boundary, profile = tables.boundary(finding), finding.profile
    lead = f"{boundary}, {phrases.figure_name(result, finding)}, {phrases.change(finding)}"
    if not profile or (profile.problem and not profile.seconds):
        why = profile.problem if profile else "this result is from a release that took no profiles"
        return f"{lead}: not profiled, since {why}."
    said = f": {why}." if (why := cause(finding)) else "."
    return " ".join([lead + said, *_details(finding, profile)])


def _details(finding: Finding, profile: Profile) -> Iterator[str]:
    unit = "The process" if finding.metric == "wall" else "A call"
    if profile.seconds and finding.kind in ("slower", "faster"):
        gpu = profile.gpu_seconds and f", and the GPU's work in it {_move(profile.gpu_seconds)}"
        yield f"{unit} went {_move(profile.seconds)}{gpu or ''}."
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
    """Each call, with its kernels and functions under it. With no call, those of the whole case."""
    profile, rows = finding.profile or Profile(), []
    operations = [each for each in finding.operations if each.share is not None][:_MOST_ROWS]
    for each in operations:
        ends = (
            map(phrases.size, each.bytes)
            if each.bytes
            else map(_seconds, (each.before, each.after))
        )
        rows.append([Code(signature(each)), "call", _calls(each), *ends])
        if each.name not in [other.name for other in operations[: operations.index(each)]]:
            rows += [*_shift_rows("kernel", each.kernels), *_shift_rows("function", each.functions)]
    if not operations:
        groups = [
            _shift_rows("kernel", profile.kernels),
            _shift_rows("function", profile.functions),
        ]
        rows += [row for group in groups[:: -1 if profile.where == "host" else 1] for row in group]
    for each in [call for call in profile.library_calls if call not in operations][:_MOST_ROWS]:
        ends = map(_seconds, (each.before, each.after))
        rows.append([Code(signature(each)), "library call", _calls(each), *ends])
    return Table("", ["name", "what", "change", shown(finding.before), shown(finding.after)], rows)


def _calls(operation: Operation) -> str:
    share = f", {operation.share:.0%} of it" if operation.share else ""
    return phrases.counted(operation.calls, "call") + share


def _shift_rows(kind: str, shifts: Sequence[Shift]) -> list[list[str]]:
    return [
        [Code(phrases.kernel(s.name)), kind, _change(s), *map(_seconds, (s.before, s.after))]
        for s in shifts[:_MOST_ROWS]
    ]


def remedies(result: Result, finding: Finding) -> Iterator[tuple[str, str]]:
    """What `explain` found, for the headline."""
    if not finding.reproducer:
        return
    yield from (("Caveat", caveat) for caveat in finding.caveats)
    yield "Reproducer", reproduction(result, finding.reproducer)
    cures = [each for each in finding.workarounds if each.cures]
    for each in cures:
        name = "Mended in" if each.kind == "release" else "Workaround"
        yield name, f"{each.setting} ({verdict_on(each)})"
    if not cures:
        tried = f"none of the {len(finding.workarounds)} that were tried cures it"
        is_one = len(finding.workarounds) == 1
        tried = f"none: {finding.workarounds[0].setting} does not cure it" if is_one else tried
        none = "none: no known switch bears on it, and there is no newer release"
        yield "Workaround", tried if finding.workarounds else none


def reproduction(result: Result, found: Reproducer) -> str:
    figures = found.detail
    if found.metric and found.ratio and found.figures:
        ends = " -> ".join(phrases.amount(result, end, found.metric) for end in found.figures)
        figures = f"{found.metric} {ends}, {phrases.ratio_text(found.ratio, found.interval)}"
    if not found.shows:
        return f"none: {found.detail}" + f" ({figures})" * bool(found.ratio)
    if found.needs_inputs and not found.has_inputs:
        return (
            f"none: the change needs the job's own values ({figures}). To write it with them, add"
            " --save-inputs."
        )
    lines = phrases.counted(len(found.script.splitlines()), "line")
    inputs = ", with the job's own values in inputs.pickle" * found.has_inputs
    return f"repro.py, {lines}{inputs}: {figures}"


def verdict_on(workaround: Workaround) -> str:
    ratio = workaround.ratio and phrases.ratio_text(workaround.ratio, workaround.interval)
    against = f"{ratio} of the good side" if ratio else ""
    return (
        "; ".join(filter(None, [phrases.clip(workaround.detail, _LONGEST_ARGUMENTS), against]))
        or "it passes, as the good side does"
    )


def workarounds_table(finding: Finding) -> Table:
    rows = [
        [Code(each.setting), "yes" if each.cures else "no", verdict_on(each)]
        for each in sorted(finding.workarounds, key=lambda each: not each.cures)
    ]
    return Table("Tried on the bad side", ["setting", "cures", "result"], rows)


def _compiles(profile: Profile) -> bool:
    return any(profile.compiled_bytes or ())


def _change(shift: Shift) -> str:
    if shift.before is None or shift.after is None:
        return "appeared" if shift.before is None else "vanished"
    return "slower" if shift.after > shift.before else "faster"


def _move(pair: tuple[float, float]) -> str:
    return f"from {_seconds(pair[0])} to {_seconds(pair[1])}"


def _seconds(value: float | None) -> str:
    return "" if value is None else phrases.seconds(value)
