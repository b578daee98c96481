"""Says what the profiles of a boundary's two sides show."""

from collections.abc import Iterator, Sequence

from wheelbisect.report import phrases, tables
from wheelbisect.report.result import Finding, Profile, Result, Shift
from wheelbisect.report.tables import Code, Table

_MOST_ROWS = 8
_LONGEST_NAME = 150
_TEMPLATE_FROM = 60  # a name that is shorter is shown whole


def cause(finding: Finding) -> str:
    """A few words, for the headline. Empty where the profile does not tell."""
    profile = finding.profile
    if not profile or not profile.where:
        return ""
    kinds = {_change(shift) for shift in profile.kernels}
    how = ", where other kernels run" if "appeared" in kinds else ""
    if profile.where == "host":
        return "the time is on the host" + (", in a start-up that compiles" * _compiles(profile))
    return f"the time is on {'the host and on ' * (profile.where == 'both')}the GPU{how}"


def explain(result: Result, finding: Finding) -> str:
    boundary, profile = tables.boundary(finding), finding.profile
    lead = f"{boundary}, {phrases.figure_name(result, finding)}, {phrases.change(finding)}"
    if not profile or not profile.seconds:
        why = profile.problem if profile else "this result is from a release that took no profiles"
        return f"{lead}: not profiled, since {why}."
    said = f": {cause(finding)}." if profile.where else "."
    return " ".join([lead + said, *_details(finding, profile)])


def _details(finding: Finding, profile: Profile) -> Iterator[str]:
    unit = "The process" if finding.metric == "wall" else "A call"
    if profile.seconds and finding.kind in ("slower", "faster"):
        gpu = (
            f", and the GPU's work in it {_move(profile.gpu_seconds)}"
            if profile.gpu_seconds
            else ""
        )
        yield f"{unit} went {_move(profile.seconds)}{gpu}."
        if not profile.where and not profile.problem:
            yield "So the change did not show under the profiler."
    if profile.compiled_bytes and _compiles(profile):
        before, after = (f"{count / 1024:,.0f} KiB" for count in profile.compiled_bytes)
        yield f"It compiled {before} into the empty JIT caches before, and {after} after."
    if profile.problem:
        yield f"The kernels could not be listed: {profile.problem}."
    elif profile.gpu_seconds and not profile.kernels:
        yield "The same kernels ran, and none changed much."
    if hidden := len(profile.kernels[_MOST_ROWS:]) + profile.more_kernels:
        yield f"{hidden} smaller changes of kernels are not shown."


def shifts_table(finding: Finding) -> Table:
    profile = finding.profile or Profile()
    groups = [("kernel", profile.kernels), ("host", profile.functions)]
    rows = [
        [Code(name), kind, _change(shift), *map(_seconds, (shift.before, shift.after))]
        for kind, shifts in (groups[::-1] if profile.where == "host" else groups)
        for shift, name in zip(shifts[:_MOST_ROWS], _names(shifts), strict=False)
    ]
    return Table("", ["name", "what", "change", finding.before, finding.after], rows)


def _names(shifts: Sequence[Shift]) -> Iterator[str]:
    """C++ kernels keep their template's start, which often holds the tile, but no parameters."""
    for shift in shifts:
        name = shift.name.removeprefix("void ").replace("(anonymous namespace)::", "")
        if len(name) > _TEMPLATE_FROM and name.endswith(")") and ">(" in name:
            name = name.rpartition(">(")[0] + ">"
        yield phrases.clip(name, _LONGEST_NAME)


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
