"""What a report says of calls files: a row for each stretch of like releases, and its changes."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from wheelbisect import phrases
from wheelbisect.calls import Attention, RecordedJob
from wheelbisect.model import FAILURES, order, shown
from wheelbisect.render import tables
from wheelbisect.render.lines import varied_axes
from wheelbisect.render.tables import Strong, Table
from wheelbisect.result import (
    CallGroup,
    CallKind,
    CellReport,
    ChangedCall,
    Finding,
    Result,
    worst_call,
)

_COLUMNS: dict[CallKind, str] = {
    "wrong-result": "wrong",
    "fails": "fail",
    "unsupported": "refused",
    "slower": "slower",
    "faster": "faster",
    "fixed": "fixed",
    "supported": "accepted",
}
_ALWAYS_SHOWN = ("wrong-result", "slower", "faster")


def is_all_calls(result: Result) -> bool:
    return bool(result.sweeps) and result.sweeps.keys() == result.cases.keys()


def calls_fill_the_overview(result: Result) -> bool:
    """Whether the calls say the most: one of them is a finding, or nothing else is."""
    if not result.sweeps:
        return False
    if is_all_calls(result):  # the table of calls has no place for their first calls
        return all(finding.metric != "cold" for finding in result.findings)
    return not result.findings or any(finding.calls for finding in result.findings)


def releases_table(result: Result, most_rows: int | None = None) -> Table:
    """A row begins wherever a call changes. Its counts are against the release before."""
    present = {each.kind for each in result.changed_calls}
    kinds = [kind for kind in _COLUMNS if kind in present or kind in _ALWAYS_SHOWN]
    stretches: list[list[CellReport]] = []
    for cell in result.cells:
        if stretches and _continues(result, stretches[-1][-1], cell):
            stretches[-1].append(cell)
        else:
            stretches.append([cell])
    rows, ranks = [], []
    culprits = {(each.package, each.after) for each in result.findings}
    for cells in stretches:
        changes = _changes_at(result, cells[0])
        counts = Counter(each.kind for each in changes)
        names = [_name(result, cell) for cell in (cells[0], cells[-1])]
        row = [tables.span(names), _total(result, cells)]
        row += [str(counts[kind] or "") for kind in kinds]
        rows.append([*row, _worst(cells[0], changes)])
        ranks.append(0 if culprits & cells[0].versions.items() else 1)
    axes = ", ".join(map(tables.short, varied_axes(result)))
    count = phrases.counted(sum(len(sweep.lines) for sweep in result.sweeps.values()), "call")
    title = f"{count}. A row counts those that changed at its first release."
    table = Table(title, [axes, "total", *map(_COLUMNS.__getitem__, kinds), "worst"], rows)
    return tables.shortened(table, ranks, most_rows or len(rows))


def _name(result: Result, cell: CellReport) -> str:
    varied = {axis: cell.versions[axis] for axis in varied_axes(result)}
    return phrases.cell_name(result, varied if len(varied) == 1 else cell.versions)


def _continues(result: Result, last: CellReport, cell: CellReport) -> bool:
    def looks(each: CellReport) -> object:
        return each.status, each.standing in ("baseline", "good"), [*each.versions.values()][:-1]

    return looks(last) == looks(cell) and not _changes_at(result, cell)


def _changes_at(result: Result, cell: CellReport) -> list[ChangedCall]:
    changes = []
    for each in result.changed_calls:
        where = {**result.baseline, **each.given, each.package: each.after}
        if where == cell.versions and each.metric == "steady":
            changes.append(each)
    return changes


def _total(result: Result, cells: Sequence[CellReport]) -> str:
    """The time of all calls against the baseline's, for the file in which it is the highest."""
    if any(cell.judgement == "baseline" for cell in cells):
        return "baseline"
    middles = []
    for case in result.sweeps:
        figures = (tables.figure_of(cell, tables.FigureKey(case, "steady")) for cell in cells)
        ratios = sorted(figure.ratio for figure in figures if figure and figure.ratio)
        if ratios:
            middles.append(ratios[len(ratios) // 2])
    if not middles:
        return tables.marked(tables.cell_state(cells[0]), [tables.cell_state(cells[0])])
    return f"{max(middles):.2f}x"


def _worst(cell: CellReport, changes: Sequence[ChangedCall]) -> str:
    losses = [each for each in changes if each.kind in ("wrong-result", "fails", "unsupported")]
    if losses:
        return Strong(phrases.clip(losses[0].detail or losses[0].kind, 40))
    slower = [each for each in changes if each.kind == "slower"]
    if slower:
        call = slower[0].call
        direction = " backward" if call.backward else ""
        return f"{slower[0].ratio:.2f}x {call.dtype} {call.operands[0]}{direction}"
    return "may be worse" if cell.judgement == "suspect" else ""


def size(result: Result, finding: Finding) -> str:
    """What happened to a group of calls, such as `NaN in the result in 9 calls`."""
    worst, count = worst_call(result, finding), phrases.counted(len(finding.calls), "call")
    if finding.ratio:
        what = "the first call of " if finding.metric == "cold" else ""
        bound = "up to " if len(finding.calls) > 1 else ""
        return f"{what}{count} {bound}{phrases.change(result, finding)}"
    return {
        "wrong-result": f"{worst.detail} in {count}",
        "fails": f"a failure in {count}: {worst.detail}",
        "unsupported": f"support ends for {count}: {worst.detail}",
        "supported": f"support begins for {count}",
        "fixed": f"no more {worst.detail} in {count}",
    }[worst.kind]


def about(result: Result, finding: Finding, in_full: bool = False) -> str:
    """What a group's calls have in common, its worst, and that one's kernel on each side."""
    worst = worst_call(result, finding)
    call = f"{worst.name}, {worst.call}"
    if worst.seconds and worst.ratio:
        times = " -> ".join(map(phrases.seconds, worst.seconds))
        call += f": {times}, {phrases.ratio_text(worst.ratio, worst.interval)}"
    lead = "The call is"
    if len(finding.calls) > 1:
        lead = "The most changed is" if worst.ratio else "The smallest is"
    how = _backends(worst), phrases.engines(worst.engines), _kernels(worst, in_full)
    return " ".join(filter(None, [finding.common, f"{lead} {call}.", *how]))


def _backends(change: ChangedCall) -> str:
    move = phrases.backend_move(*change.kernels) if isinstance(change.call, Attention) else ""
    return move and f"It {move}."


def _kernels(change: ChangedCall, in_full: bool) -> str:
    before, after = (phrases.kernel(names[0]) if names else "none" for names in change.kernels)
    if before == after:
        if before == "none":
            return ""
        return f"Both run {before}." if in_full else "Its kernel keeps its name."
    if not in_full:
        before, after = _differing_parts(before, after)
    return f"Kernel: {before} -> {after}."


def _differing_parts(one: str, other: str) -> tuple[str, str]:
    """Two names without the words at their ends that they share, but for one."""
    words = [re.findall(r"[^_]+_?", name) for name in (one, other)]
    shared = _shared(*words)
    end = _shared(*(each[shared:][::-1] for each in words))
    start = max(shared - 1, 0)
    before, after = ("".join(each[start : len(each) - end]).rstrip("_") for each in words)
    lead = "..." if start else ""
    return lead + before, lead + after


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many words they begin with alike."""
    differing = (at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def remarks(result: Result, in_full: bool) -> Iterator[str]:
    """Each group of changed calls. In short, only those that the headline leaves out."""
    groups = [*(each for each in result.findings if each.calls and in_full), *result.call_groups]
    if in_full:
        groups.sort(key=lambda f: (f.package, order(result.axes, f.package, f.after), f.is_gain))
    else:
        groups.sort(key=lambda f: (f.is_gain, bool(f.ratio), -len(f.calls)))
    for finding in groups:
        where = tables.boundary(finding) if in_full else shown(finding.after)
        yield f"{where}: {size(result, finding)}. {about(result, finding, in_full)}"


def lesser_losses(result: Result) -> Iterator[tuple[str, str]]:
    """The headline's line on the calls that are slower, but too little so to move the pin."""
    slower = [each for each in result.call_groups if each.kind == "slower"]
    slower = [each for each in slower if each.metric == "steady"]
    if slower:
        largest = phrases.largest(slower)
        call = worst_call(result, largest).call
        yield "Also slower", f"from {shown(largest.after)}, {size(result, largest)}: {call}"


def in_the_jobs_terms(result: Result) -> Iterator[tuple[str, str]]:
    """The headline's lines on each recorded file."""
    for case, sweep in result.sweeps.items():
        times = _times(result, case) if sweep.job else ""
        if sweep.job and times:
            share = ""
            if sweep.job.covered is not None:
                share = f", which were {phrases.share(sweep.job.covered)} of the job's GPU time"
            yield "Your calls", f"{times}. Only these were compared{share}."
            yield from _largest_growth(result, case, sweep.job)


def _times(result: Result, case: str) -> str:
    key, baseline = tables.FigureKey(case, "steady"), tables.baseline_cell(result)
    usual = tables.figure_of(baseline, key) if baseline else None
    if not usual:
        return ""
    others = {}
    for cell in result.cells:
        figure = tables.figure_of(cell, key)
        if figure and figure.ratio and cell is not baseline:
            others[_name(result, cell)] = figure.ratio
    text = f"take {phrases.seconds(usual.median)}"
    name = max(others, key=lambda each: abs(math.log(others[each])), default="")
    if name and abs(math.log(others[name])) < math.log1p(result.threshold):
        return f"{text} on each release, within {phrases.percent(result.threshold)}"
    text += f" on {phrases.cell_name(result, result.baseline)}"
    return f"{text}, and {phrases.seconds(usual.median * others[name])} on {name}" if name else text


def _largest_growth(result: Result, case: str, job: RecordedJob) -> Iterator[tuple[str, str]]:
    added = []
    for each in result.changed_calls:
        is_own = each.name.rpartition(":")[0] == case
        if is_own and each.seconds and each.kind == "slower":
            added.append(((each.seconds[1] - each.seconds[0]) * each.times_paid, each))
    if not added:
        return
    seconds, worst = max(added, key=lambda pair: pair[0])
    whole = phrases.seconds(job.seconds)
    shares = [f"{phrases.share(seconds / job.processes / job.seconds)} of the job's {whole}"]
    if job.gpu_seconds and worst.metric == "steady":
        shares.append(f"{phrases.share(seconds / job.gpu_seconds)} of its GPU time")
    which = "the first call of " if worst.metric == "cold" else ""
    text = f"{which}{worst.name}, {worst.call}, adds {phrases.seconds(seconds)}"
    yield "Grew the most", f"{text} from {shown(worst.after)}: {', and '.join(shares)}."


def never_right(result: Result) -> Iterator[tuple[str, str]]:
    """The headline's lines on the calls that no release gets right."""
    groups = [group for sweep in result.sweeps.values() for group in sweep.never_right]
    for group in groups:
        if group.status in FAILURES:
            yield "In every release", _group_text(group)
    left_out: Counter[str] = Counter()
    for group in groups:
        if group.status not in FAILURES:
            why = group.detail if group.status == "skipped" else "refused by every release"
            left_out[why] += len(group.calls)
    if left_out:
        yield (
            "Not run",
            "; ".join(f"{phrases.counted(n, 'call')} {why}" for why, n in left_out.items()),
        )


def _group_text(group: CallGroup) -> str:
    count = phrases.counted(len(group.calls), "call") + (" at times" if group.flaky else "")
    text = f"{group.detail} in {count}." if group.status == "wrong-result" else ""
    text = text or f"a failure in {count}: {group.detail.rstrip('.')}."
    lead = "The smallest is" if len(group.calls) > 1 else "The call is"
    return " ".join(
        filter(None, [text, group.common, f"{lead} {group.calls[0]}, {group.example}."])
    )


def calls_table(result: Result) -> Table:
    rows = []
    for each in result.changed_calls:
        change = each.detail
        if each.ratio:
            change = phrases.ratio_text(each.ratio, each.interval)
        kind = f"{each.kind}, first call" if each.metric == "cold" else each.kind
        rows.append([shown(each.after), each.name, str(each.call), kind, change])
    return Table("Changed calls", ["from", "line", "call", "change", "after / before"], rows)
