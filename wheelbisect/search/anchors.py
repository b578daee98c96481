"""Which lines of the grid are searched, and which of their cells are measured from the start."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise

from wheelbisect.model import Cell, Line, is_setting, oldest_first, with_version
from wheelbisect.search.state import SearchState

_WINDOW_SHARE = 4  # a bad window of a quarter of the range always holds an anchor
_ENOUGH_DEAD_CELLS = 5


def place_anchors(state: SearchState) -> None:
    """Runs the baseline and then the first round, and goes around the cells that do not run."""
    question, evidence = state.question, state.evidence

    def alive(cell: Cell) -> bool:
        return not evidence[cell].dead

    def tells(cell: Cell) -> bool:
        """A cell that fails is an answer too: bisection finds where the failures begin."""
        return alive(cell) or (not evidence[cell].void and evidence[cell].failures.total() > 0)

    chosen = {package: [version] for package, version in question.baselines.items()}
    baselines = oldest_first({**question.axes, **chosen})
    baseline = next(baselines)
    while baseline := next(filter(alive, chain([baseline], baselines)), ()):
        state.baseline = baseline
        if question.bisect:
            state.lines = list(question.lines) or _edge_lines(state)
            anchors = [c for line in state.lines for c in _spread(line, baseline, tells)]
        else:
            everything = [cell for line in question.lines for cell in line.cells]
            everything = everything or list(oldest_first(question.axes))
            state.lines = list(question.lines) or lines_through(question.axes, everything)
            anchors = list(filter(alive, everything))
        state.anchors |= dict.fromkeys([baseline, *anchors])
        new = [cell for cell in state.anchors if cell not in evidence.records]
        if not new or _nothing_runs(state):
            state.choose_references()
            return
        if baseline in new:  # alone, to learn what a process needs and how long a call may take
            state.announce("the baseline")
            state.check({baseline: question.cases})
        state.choose_references()
        others = [cell for cell in new if cell != baseline]
        if alive(baseline) and question.may_share:
            # A check is watched, and shows what the job would share with the processes beside it.
            state.check(dict.fromkeys(others[-1:], question.cases))
        if alive(baseline):
            state.announce(f"covering the range with {len(others)} more")
            state.measure(dict.fromkeys([baseline, *others], state.columns.timed))
            state.check({cell: state.untried(cell) for cell in others})
        elif not question.lines:  # which have no other baseline
            state.check(dict.fromkeys(others, question.cases))


def _nothing_runs(state: SearchState) -> bool:
    """A workload that fails in every cell so far is broken: more builds would not help."""
    started = [record for record in state.evidence.records.values() if record.samples]
    return len(started) >= _ENOUGH_DEAD_CELLS and all(record.dead for record in started)


def lines_through(axes: Mapping[str, Sequence[str]], cells: Sequence[Cell]) -> list[Line]:
    starts = dict.fromkeys(
        (package, with_version(cell, package, versions[0]))
        for cell in cells
        for package, versions in axes.items()
        if len(versions) > 1
    )
    return [
        Line(package, {with_version(start, package, version): version for version in versions})
        for package, start in starts
        for versions in _runs(package, axes[package])
    ]


def _runs(axis: str, values: Sequence[str]) -> list[Sequence[str]]:
    """A setting's values have no order, so each is compared with the first."""
    return [[values[0], value] for value in values[1:]] if is_setting(axis) else [values]


def _edge_lines(state: SearchState) -> list[Line]:
    """Each axis alone from the baseline, and again from the far corner, where a pair shows."""
    axes, baseline, evidence = state.question.axes, state.baseline, state.evidence
    corner = baseline
    for line in lines_through(axes, [baseline]):
        others = [cell for cell in line.cells if not evidence[cell].dead and cell != baseline]
        if any(evidence[cell].dead and evidence[cell].failures.total() for cell in line.cells):
            # The untried neighbours of a failing cell are likely to fail too.
            others = [cell for cell in others if evidence[cell].passed] or others
        if others:
            newer = line.position[others[-1]] > line.position[baseline]
            far = line.versions[others[-1] if newer else others[0]]
            corner = with_version(corner, line.package, far)
    return lines_through(axes, [baseline, corner])


def _spread(line: Line, baseline: Cell, alive: Callable[[Cell], bool]) -> list[Cell]:
    """Both ends, and enough cells between them that no quarter of the line lacks one."""
    living = [position for position, cell in enumerate(line.cells) if alive(cell)]
    if not living:
        return []
    widest = -(-len(line.cells) // _WINDOW_SHARE)
    last = len(line.cells) - 1
    gaps = -(-last // widest)
    targets = [round(last * number / gaps) for number in range(gaps + 1)]
    chosen = {min(living, key=lambda position: abs(position - target)) for target in targets}
    chosen |= {line.position[baseline]} if baseline in line.position else set()
    for low, high in pairwise(sorted(chosen)):
        while high - low > widest and (inside := [p for p in living if low < p < high]):
            low = max((p for p in inside if p - low <= widest), default=inside[0])
            chosen.add(low)
    return [line.cells[position] for position in sorted(chosen)]
