"""What a report says of the findings: its first lines, and what the profiles show."""

from collections.abc import Iterator, Sequence

from wheelbisect import phrases
from wheelbisect.model import order, shown
from wheelbisect.render import tables
from wheelbisect.render.tables import Code, Table
from wheelbisect.result import Finding, Profile, Result, Shift

_LEADS = {
    "slower": "First slow version",
    "more-memory": "First hungry version",
    "wrong-result": "First wrong version",
    "fails": "First failing version",
}

_ADVICE = ("env", "python", "uninstall", "reinstall")
_MOST_ROWS = 8
_LONGEST_NAME = 150
_TEMPLATE_FROM = 60  # a name that is shorter is shown whole


def headline(result: Result) -> list[tuple[str, str]]:
    threshold, baseline = phrases.percent(result.threshold), phrases.cell(result, result.baseline)
    baseline = f"the good state, {result.states[0]}" if result.states else baseline
    baseline += "," * (bool(result.states) and result.verdict == "clean")
    explanation = {
        "regression": f"against {baseline}",
        "clean": f"{phrases.main_metric(result)}: nothing is worse than {baseline} by {threshold}"
        " or more",
        "inconclusive": result.reason,
    }[result.verdict]
    if result.verdict == "clean" and not phrases.is_timed(result):
        explanation = f"all that passes with {baseline} still does"
    if result.verdict == "clean" and not result.axes:
        explanation = "the two states install the same packages here"
    sought = _LEADS["slower" if phrases.is_timed(result) else "fails"]
    boundaries = list(_boundaries(result)) or [(sought, "none found")]
    pins = [("Pin", pin) for pin in result.pins]
    pins += [("Advice", each.remark) for each in result.installs if each.form in _ADVICE]
    verdict = "Verdict", f"{result.verdict} ({explanation})"
    caveats = [("Caveat", caveat) for caveat in result.caveats]
    pins += [("The rest", result.remainder)] * bool(result.remainder and result.culprits)
    found = [*_changed(result), *boundaries, *_matched_lines(result)]
    return [verdict, *caveats, *found, *(pins or [("Pin", "none")])]


def _changed(result: Result) -> Iterator[tuple[str, str]]:
    if result.changed:
        count = phrases.counted(len(result.changed), "package")
        at_fault = phrases.listing(" with ".join(each) for each in result.culprits)
        same = (
            "; the two measure the same"
            * all(
                tables.cell_state(cell, result) in ("baseline", "same", "passes")
                for cell in result.cells
            )
            * (result.verdict == "clean")
        )
        yield (
            "Changed",
            f"{count} in {result.states[1]}" + (f"; at fault: {at_fault}" if at_fault else same),
        )


def _matched_lines(result: Result) -> Iterator[tuple[str, str]]:
    """What --metric read on each side of the first finding, or else at the ends of the range."""
    cells = [c for c in result.cells if any(case.matched for case in c.cases.values())]
    sides = [c for c in cells if c.standing == "baseline"] + cells[-1:]
    for finding in result.findings[:1]:
        sides = [
            cell
            for end in (finding.before, finding.after)
            for cell in [c for c in cells if c.versions.get(finding.package) == end][:1]
        ]
    for versions, cell in {phrases.cell(result, cell.versions): cell for cell in sides}.items():
        yield (
            "Read",
            f"{versions}: {'; '.join(c.matched for c in cell.cases.values() if c.matched)}",
        )


def _boundaries(result: Result) -> Iterator[tuple[str, str]]:
    """The first of each kind for each package, and the last before a newer baseline."""
    firsts: dict[tuple[str, str], Finding] = {}
    lasts: dict[str, Finding] = {}
    for finding in result.findings:
        home = result.baseline.get(finding.package)
        if not finding.is_gain:
            firsts.setdefault((finding.package, finding.kind), finding)
        elif home is not None and _is_bad(result, finding):
            after, own = (order(result.axes, finding.package, v) for v in (finding.after, home))
            lasts |= {finding.package: finding} if after <= own else {}
    for finding in firsts.values():
        what = f"{_size(result, finding)}; last good: {shown(finding.before)}"
        yield _LEADS[finding.kind], f"{phrases.culprit(finding)} ({what})"
        if why := cause(finding):
            yield "Cause", why
    for finding in lasts.values():
        what = f"with {finding.after}, {_size(result, finding)}"
        yield "Older and worse", f"{finding.package} {finding.before} ({what})"


def _is_bad(result: Result, finding: Finding) -> bool:
    cells = (cell for cell in result.cells if cell.versions.get(finding.package) == finding.before)
    return any(cell.standing == "bad" for cell in cells)


def _size(result: Result, finding: Finding) -> str:
    text = f"{phrases.figure_name(result, finding)}: {phrases.change(finding)}"
    if not finding.ratio or not finding.interval or finding.at_least:
        return text
    ends = sorted(end if finding.ratio > 1 else 1 / end for end in finding.interval)
    low, high = (phrases.extent(end, like=finding.ratio) for end in ends)
    return f"{text}, 99% interval {low} to {high}"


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
    return Table("", ["name", "what", "change", shown(finding.before), shown(finding.after)], rows)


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
