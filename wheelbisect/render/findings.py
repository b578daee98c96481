"""What a report says of the findings: its first lines."""

from collections.abc import Iterator

from wheelbisect import phrases
from wheelbisect.model import is_setting, order, shown
from wheelbisect.render import causes, sweeps, tables
from wheelbisect.result import CellReport, Figure, Finding, Result, loosest_bound

_FIRST_BAD = {
    "slower": "First slow version",
    "more-memory": "First to use more memory",
    "wrong-result": "First wrong version",
    "fails": "First failing version",
}

_FIXED = "First fixed version"
_MOST_LINES = 2
ADVICE = ("env", "python", "uninstall", "reinstall")


def headline(result: Result) -> list[tuple[str, str]]:
    lines = [("Verdict", f"{result.verdict} ({meaning(result)})"), *open_question(result)]
    lines += [("Caveat", caveat) for caveat in result.caveats]
    lines += _changed(result)
    if result.find == "fix":
        lines += _fixes(result)
    else:
        lines += _boundaries(result)
        lines += _gains(result)
    for small in result.small_changes[:1]:
        sides = f"{small.package} {shown(small.after)} against {shown(small.before)}"
        lines.append(("Below the threshold", f"{sides} ({size(result, small)})"))
    lines += sweeps.lesser_losses(result)
    lines += sweeps.in_the_jobs_terms(result)
    lines += sweeps.never_right(result)
    lines += _matched_lines(result)
    advice = [("Pin", pin) for pin in result.pins]
    advice += [("Advice", each.remark) for each in result.installs if each.form in ADVICE]
    if result.remainder and result.culprits:
        advice.append(("The rest", result.remainder))
    return [*lines, *(advice or [("Pin", "none")])]


def meaning(result: Result) -> str:
    """What the verdict means for this run."""
    threshold, baseline = phrases.percent(result.threshold), phrases.cell(result, result.baseline)
    if result.verdict == "inconclusive":
        return result.reason
    if result.verdict in ("regression", "fixed"):
        if result.states:
            return f"against the good state, {result.states[0]}"
        return f"against {baseline}"
    if result.verdict == "not-fixed":
        reports = list(phrases.case_reports(result))
        if tables.has_ratio(reports):
            return f"nothing is faster than {baseline} by {threshold} or more"
        if any(report.status != "ok" for report in reports):
            return f"what fails with {baseline} still does"
        return f"nothing fails with {baseline}"
    if not result.axes:
        return "the two states install the same packages here"
    if result.states:
        baseline = f"the good state, {result.states[0]},"
    if sweeps.is_all_calls(result):
        return (
            f"against {baseline}, no call is newly wrong, refused or twice as slow, and their"
            f" total has not grown by {threshold}"
        )
    if not phrases.is_timed(result):
        return f"all that passes with {baseline} still does"
    return f"nothing is worse than {baseline} by {threshold} or more"


def _fixes(result: Result) -> Iterator[tuple[str, str]]:
    """The oldest for each package, and where a later release undoes it."""
    firsts: dict[tuple[str, bool], Finding] = {}
    for finding in result.findings:
        firsts.setdefault((finding.package, finding.is_gain), finding)
    for finding in sorted(firsts.values(), key=lambda finding: not finding.is_gain):
        what = f"{size(result, finding)}; before it: {shown(finding.before)}"
        loss = "Worse from" if finding.calls else "Undone in"
        yield _FIXED if finding.is_gain else loss, f"{phrases.culprit(finding)} ({what})"
        if finding.calls:
            yield from _cause(result, finding)
        if finding.is_gain and finding.notes_url:
            yield "Release notes", finding.notes_url


def _gains(result: Result) -> Iterator[tuple[str, str]]:
    """Where the bad releases end; or, if all gains were sought, the largest."""
    finding = _largest_gain(result)
    if finding:
        name = "Fixed in" if end_of_window(result) else "Better from"
        yield name, f"{phrases.culprit(finding)} ({size(result, finding)})"


def _largest_gain(result: Result) -> Finding | None:
    gains = [f for f in result.findings if f.is_gain and not is_setting(f.package)]
    later = [
        f for f in gains if f.package in result.baseline and not _is_before_baseline(result, f)
    ]
    return phrases.largest(later) if later else None


def end_of_window(result: Result) -> Finding | None:
    gain = _largest_gain(result)
    return gain if gain and "worse" in _judgements_before(result, gain) else None


def _is_before_baseline(result: Result, finding: Finding) -> bool:
    baseline = result.baseline.get(finding.package)
    if baseline is None:
        return False
    after, at_baseline = (
        order(result.axes, finding.package, each) for each in (finding.after, baseline)
    )
    return after <= at_baseline


def open_question(result: Result) -> Iterator[tuple[str, str]]:
    # Figures of a job that did not run the releases bound nothing.
    missed_releases = result.unproven or (result.unused and not result.states)
    if result.verdict == "inconclusive" and not missed_releases:
        yield from _bound(result)
    if result.remedy:
        yield "To settle it", result.remedy


def _bound(result: Result) -> Iterator[tuple[str, str]]:
    bound = loosest_bound(result)
    if not bound:
        return
    where = f"{bound.case} with {phrases.cell(result, bound.cell.versions)}"
    text = f"{where} could take up to {phrases.number(bound.most)}x the baseline"
    lacking = 0
    for report in phrases.case_reports(result):
        figure = tables.main_figure(report)
        if figure and figure.ratio and not figure.interval:
            lacking += 1
    if lacking:
        text += f"; too few samples for an interval in {phrases.counted(lacking, 'comparison')}"
    yield "At worst", text


def _changed(result: Result) -> Iterator[tuple[str, str]]:
    if not result.changed:
        return
    text = f"{phrases.counted(len(result.changed), 'package')} in {result.states[1]}"
    at_fault = phrases.listing(" with ".join(each) for each in result.culprits)
    states = {tables.cell_state(cell) for cell in result.cells}
    if at_fault:
        text += f"; at fault: {at_fault}"
    elif result.verdict == "clean" and states <= {"baseline", "same", "passes"}:
        text += "; the two measure the same"
    yield "Changed", text


def _matched_lines(result: Result) -> Iterator[tuple[str, str]]:
    """What --metric read on each side of the first finding, or else at the ends of the range."""
    if not result.metric_pattern:
        return
    cases = [result.findings[0].case] if result.findings else list(result.cases)

    def matched(cell: CellReport) -> str:
        return "; ".join(r.matched for case, r in cell.cases.items() if r.matched and case in cases)

    cells = [cell for cell in result.cells if matched(cell)]
    if result.findings:
        finding = result.findings[0]
        sides = []
        for version in (finding.before, finding.after):
            with_version = [c for c in cells if c.versions.get(finding.package) == version]
            sides += with_version[:1]
    else:
        sides = [cell for cell in cells if cell.judgement == "baseline"] + cells[-1:]
    by_name = {phrases.cell(result, cell.versions): cell for cell in sides}
    for name, cell in by_name.items():
        yield "Read", f"{name}: {matched(cell)}"


def _boundaries(result: Result) -> Iterator[tuple[str, str]]:
    """The first regression of each kind in each package, and then the others that matter."""
    firsts: dict[tuple[str, str], Finding] = {}
    for finding in result.findings:
        if not finding.is_gain:
            firsts.setdefault((finding.package, finding.kind), finding)
    for finding in firsts.values():
        release = phrases.culprit(finding)
        if finding.yanked:
            release += ", yanked"
        what = f"{size(result, finding)}; {_release_before(result, finding)}"
        yield _FIRST_BAD[finding.kind], f"{release} ({what})"
        yield from _cause(result, finding)
    for url in dict.fromkeys(finding.notes_url for finding in firsts.values()):
        if url:
            yield "Release notes", url
    yield from _other_findings(result, list(firsts.values()))
    yield from _older_and_worse(result)


def _other_findings(result: Result, named: list[Finding]) -> Iterator[tuple[str, str]]:
    """The largest regression and the findings that were explained, unless already `named`."""
    losses = [finding for finding in result.findings if not finding.is_gain]
    largest = phrases.largest(losses) if losses else None
    named_releases = {finding.after for finding in named}
    for finding in result.findings:
        if finding in named:
            continue
        if finding.reproducer or finding == largest or (finding.calls and not finding.is_gain):
            text = size(result, finding)
            if finding.after not in named_releases:
                text += f" from {phrases.culprit(finding)}"
            yield "Also", text
            yield from _cause(result, finding)


def _older_and_worse(result: Result) -> Iterator[tuple[str, str]]:
    """For each package, the last bad release that is older than the baseline."""
    lasts: dict[str, Finding] = {}
    for finding in result.findings:
        is_older_gain = finding.is_gain and _is_before_baseline(result, finding)
        if is_older_gain and "worse" in _judgements_before(result, finding):
            lasts[finding.package] = finding
    for finding in lasts.values():
        what = f"with {finding.after}, {size(result, finding)}"
        yield "Older and worse", f"{finding.package} {finding.before} ({what})"


def _differing_lines(result: Result, finding: Finding) -> Iterator[tuple[str, str]]:
    """The first lines of a command's output that differ, on each side."""
    diff: list[str] = []
    for cell in _cells_at(result, {finding.package: finding.after}):
        report = cell.cases.get(finding.case)
        if report and report.status == "wrong-result":
            diff = report.last_lines
            break
    for sign, name in (("- ", "Before"), ("+ ", "After")):
        lines = [line for line in diff if line.startswith(sign)]
        for line in lines[:_MOST_LINES]:
            yield name, line.removeprefix(sign)


def _cells_at(result: Result, versions: dict[str, str]) -> list[CellReport]:
    return [cell for cell in result.cells if versions.items() <= cell.versions.items()]


def _cause(result: Result, finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.calls:
        yield "Calls", sweeps.about(result, finding)
        yield from causes.remedies(result, finding)
        return
    why = causes.cause(finding)
    if finding.kind == "wrong-result":
        yield "How wrong", failure_message(finding)
        yield from _differing_lines(result, finding)
    elif finding.detail and not (finding.ratio or why):
        why = failure_message(finding)
    if why:
        yield "Cause", why
    yield from causes.remedies(result, finding)


def failure_message(finding: Finding) -> str:
    """The first line of a failure's detail, which is stored as `STATUS: MESSAGE`.

    The cell's detail would not do: it is masked less, and does not say how often the case failed.
    """
    _status, _, message = finding.detail.partition(": ")
    return message.partition("\n")[0]


def _release_before(result: Result, finding: Finding) -> str:
    """It is good at this case, but may be bad at another."""
    if is_after_a_good_one(result, finding):
        return f"last good: {shown(finding.before)}"
    return f"against {shown(finding.before)}, which is already bad"


def is_after_a_good_one(result: Result, finding: Finding) -> bool:
    return _judgements_before(result, finding) != {"worse"}


def _judgements_before(result: Result, finding: Finding) -> set[str | None]:
    return {cell.judgement for cell in _cells_at(result, {finding.package: finding.before})}


def size(result: Result, finding: Finding) -> str:
    if finding.calls:
        return sweeps.size(result, finding)
    text = f"{phrases.figure_name(result, finding)}: {phrases.change(result, finding)}"
    if not finding.ratio or not finding.interval or finding.at_least:
        return text
    text = ", ".join(filter(None, [text, amounts(result, finding)]))
    ends = sorted(end if finding.ratio > 1 else 1 / end for end in finding.interval)
    low, high = (phrases.extent(end, like=finding.ratio) for end in ends)
    return f"{text}, 99% interval {low} to {high}"


def amounts(result: Result, finding: Finding) -> str:
    """The amounts before and after, such as `2 ms -> 3 ms`. Empty if they are not known."""
    key = tables.FigureKey(finding.case, finding.metric)
    befores = _figures_at(result, finding, finding.before)
    if not befores or not finding.ratio or finding.at_least:
        return ""
    before = befores[0]
    for after in _figures_at(result, finding, finding.after):
        if after.ratio == finding.ratio:  # the table has this very step, from the baseline's time
            before = tables.figure_of(tables.baseline_cell(result), key) or before
    ends = before.median, tables.scaled(result, before.median, finding.ratio, *key)
    return " -> ".join(phrases.amount(result, end, *key) for end in ends)


def _figures_at(result: Result, finding: Finding, version: str) -> list[Figure]:
    """The finding's figure in each cell that has this version of its package."""
    key = tables.FigureKey(finding.case, finding.metric)
    cells = _cells_at(result, {**finding.given, finding.package: version})
    figures = [tables.figure_of(cell, key) for cell in cells]
    return [figure for figure in figures if figure]
