"""Which lines of the grid are searched, and which of their cells are probes."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

from wheelbisect.model import Cell, Line, is_setting, oldest_first, with_version

Axes = Mapping[str, Sequence[str]]


class Lines:
    """Makes each line once, so that a step's line stays the one that is searched."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, tuple[Cell, ...]], Line] = {}
        self._through: dict[Cell | None, list[Line]] = {}

    def make(self, package: str, versions: dict[Cell, str]) -> Line:
        return self._made.setdefault((package, tuple(versions)), Line(package, versions))

    def through(self, axes: Axes, cell: Cell) -> list[Line]:
        if cell not in self._through:
            self._through[cell] = self.cross(axes, [cell])
        return self._through[cell]

    def of_grid(self, axes: Axes) -> list[Line]:
        if None not in self._through:
            self._through[None] = self.cross(axes, list(oldest_first(axes)))
        return self._through[None]

    def cross(self, axes: Axes, cells: Sequence[Cell]) -> list[Line]:
        lines = []
        for package, versions in axes.items():
            runs: list[Sequence[str]] = [versions]
            if is_setting(package):  # its values have no order, so each is compared with the first
                runs = [[versions[0], value] for value in versions[1:]]
            for start in dict.fromkeys(with_version(c, package, versions[0]) for c in cells):
                for run in runs:
                    if len(run) > 1:
                        own = {with_version(start, package, version): version for version in run}
                        lines.append(self.make(package, own))
        return lines


def spread(line: Line, baseline: Cell, is_usable: Callable[[Cell], bool], share: int) -> list[Cell]:
    """A line's probes: both ends, and enough between that each 1 / share of it holds one."""
    usable = [position for position, cell in enumerate(line.cells) if is_usable(cell)]
    if not usable:
        return []
    widest, last = math.ceil(len(line.cells) / share), len(line.cells) - 1
    gaps = math.ceil(last / widest)
    chosen = set()
    for number in range(gaps + 1):
        target = round(last * number / gaps)
        at = bisect_left(usable, target)
        chosen.add(min((abs(each - target), each) for each in usable[max(at - 1, 0) : at + 1])[1])
    if baseline in line.position:
        chosen.add(line.position[baseline])
    for low, high in pairwise(sorted(chosen)):
        while high - low > widest:
            inside = [position for position in usable if low < position < high]
            if not inside:
                break
            low = max((each for each in inside if each - low <= widest), default=inside[0])
            chosen.add(low)
    return [line.cells[position] for position in sorted(chosen)]


def evenly(cells: Sequence[Cell], count: int) -> list[Cell]:
    """So many of them, which cut them into equal parts."""
    chosen: Iterable[Cell] = (cells[len(cells) * n // (count + 1)] for n in range(1, count + 1))
    return list(cells) if count >= len(cells) else list(dict.fromkeys(chosen))
