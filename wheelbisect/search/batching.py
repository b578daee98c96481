"""Puts the comparisons that need samples into blocks, whose cells must all run the same cases."""

from collections import defaultdict
from collections.abc import Iterable

from wheelbisect.search.columns import Columns
from wheelbisect.search.model import Cell
from wheelbisect.search.stats import Mask

Need = tuple[tuple[Cell, Cell], Mask]

_CASES_A_PROCESS = 4  # starting a process costs about as much as this many cases


def batch(needs: Iterable[Need], columns: Columns) -> list[tuple[list[Cell], Mask]]:
    """A case that few cells need gets a block of its own, where that is less work in all."""
    cells: dict[str, dict[Cell, None]] = defaultdict(dict)
    wanted = columns.none()
    for pair, mask in needs:
        wanted |= mask
        for case in columns.cases_in(mask):
            cells[case] |= dict.fromkeys(pair)
    blocks: list[tuple[dict[Cell, None], list[str]]] = []
    for case, own in sorted(cells.items(), key=lambda item: -len(item[1])):
        added = [
            _cost(len(theirs | own), len(cases) + 1) - _cost(len(theirs), len(cases))
            for theirs, cases in blocks
        ]
        if added and min(added) <= _cost(len(own), 1):
            theirs, cases = blocks[added.index(min(added))]
            theirs |= own
            cases.append(case)
        else:
            blocks.append((own, [case]))
    return [
        (list(theirs), wanted & sum(map(columns.of_case, cases), columns.none()))
        for theirs, cases in blocks
    ]


def _cost(cells: int, cases: int) -> int:
    return cells * (_CASES_A_PROCESS + cases)
