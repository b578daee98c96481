"""What a report says of the findings: its first lines."""

from collections.abc import Iterator

from wheelbisect import phrases
from wheelbisect.model import order, shown
from wheelbisect.render import causes, tables
from wheelbisect.result import Finding, Result, loosest_bound

_LEADS = {
    "slower": "First slow version",
    "more-memory": "First hungry version",
    "wrong-result": "First wrong version",
    "fails": "First failing version",
}

_MOST_LINES = 2
_ADVICE = ("env", "python", "uninstall", "reinstall")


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
    return [verdict, *_open_question(result), *caveats, *found, *(pins or [("Pin", "none")])]


def _open_question(result: Result) -> Iterator[tuple[str, str]]:
    # Figures of a job that did not run the releases bound nothing.
    is_moot = result.unproven or (result.unused and not result.states)
    if result.verdict == "inconclusive" and not is_moot and (bound := loosest_bound(result)):
        where = f"{bound.case} with {phrases.cell(result, bound.cell.versions)}"
        text = f"the highest interval reaches {phrases.number(bound.most)}x the baseline ({where})"
        figures = (tables.main_figure(each) for c in result.cells for each in c.cases.values())
        if bare := sum(bool(each and each.ratio and not each.interval) for each in figures):
            text += f"; too few samples for an interval in {phrases.counted(bare, 'comparison')}"
        yield "Bound", text
    if result.remedy:
        yield "To settle it", result.remedy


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
        elif home is not None and "bad" in _standings_before(result, finding):
            after, own = (order(result.axes, finding.package, v) for v in (finding.after, home))
            lasts |= {finding.package: finding} if after <= own else {}
    for finding in firsts.values():
        what = f"{size(result, finding)}; {_release_before(result, finding)}"
        yield (
            _LEADS[finding.kind],
            f"{phrases.culprit(finding)}{', yanked' * finding.yanked} ({what})",
        )
        yield from _cause(result, finding)
    yield from (
        ("Release notes", url) for url in dict.fromkeys(f.notes_url for f in firsts.values()) if url
    )
    losses = [finding for finding in result.findings if not finding.is_gain]
    telling = [phrases.largest(losses)] if losses else []
    for finding in (f for f in result.findings if f.reproducer or f in telling):
        if finding not in firsts.values():
            where = (
                ""
                if finding.after in (f.after for f in firsts.values())
                else f" from {phrases.culprit(finding)}"
            )
            yield "Also", size(result, finding) + where
            yield from _cause(result, finding)
    for finding in lasts.values():
        what = f"with {finding.after}, {size(result, finding)}"
        yield "Older and worse", f"{finding.package} {finding.before} ({what})"


def _differing_lines(result: Result, finding: Finding) -> Iterator[tuple[str, str]]:
    """The first of a command's output, on each side."""
    cells = (c for c in result.cells if c.versions.get(finding.package) == finding.after)
    reports = (cell.cases[finding.case] for cell in cells if finding.case in cell.cases)
    diff = next((each.last_lines for each in reports if each.status == "wrong-result"), [])
    for sign, name in (("- ", "Before"), ("+ ", "After")):
        for line in [line for line in diff if line.startswith(sign)][:_MOST_LINES]:
            yield name, line.removeprefix(sign)


def _cause(result: Result, finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.kind == "wrong-result":
        yield from _differing_lines(result, finding)
    if why := causes.cause(finding):
        yield "Cause", why
    elif finding.detail and not finding.ratio:
        yield "Cause", finding.detail.partition(": ")[2].partition("\n")[0]
    yield from causes.remedies(result, finding)


def _release_before(result: Result, finding: Finding) -> str:
    """It is good at this case, but may be bad at another."""
    if _standings_before(result, finding) == {"bad"}:
        return f"against {shown(finding.before)}, which is already bad"
    return f"last good: {shown(finding.before)}"


def _standings_before(result: Result, finding: Finding) -> set[str | None]:
    cells = (cell for cell in result.cells if cell.versions.get(finding.package) == finding.before)
    return {cell.standing for cell in cells}


def size(result: Result, finding: Finding) -> str:
    text = f"{phrases.figure_name(result, finding)}: {phrases.change(finding)}"
    if not finding.ratio or not finding.interval or finding.at_least:
        return text
    text += _times(result, finding)
    ends = sorted(end if finding.ratio > 1 else 1 / end for end in finding.interval)
    low, high = (phrases.extent(end, like=finding.ratio) for end in ends)
    return f"{text}, 99% interval {low} to {high}"


def _times(result: Result, finding: Finding) -> str:
    wanted = {**finding.given, finding.package: finding.before}.items()
    lead = tables.Lead(finding.case, finding.metric)
    figures = (tables.lead_figure(c, lead) for c in result.cells if wanted <= c.versions.items())
    if not (figure := next(filter(None, figures), None)) or not finding.ratio:
        return ""
    ends = figure.median, tables.scaled(result, figure.median, finding.ratio, finding.metric)
    return ", " + " -> ".join(phrases.amount(result, end, finding.metric) for end in ends)
