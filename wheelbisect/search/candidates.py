"""Follows up every difference that the evidence shows, until it is confirmed or refuted."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from wheelbisect.model import METRICS, Cell
from wheelbisect.search.bisection import confirm_span, find_failures, locate
from wheelbisect.search.confirm import blamed_boundaries, confirm, is_marginal
from wheelbisect.search.evidence import each
from wheelbisect.search.pairs import Pair, open_pairs
from wheelbisect.search.state import Line, SearchState
from wheelbisect.search.stats import Mask

# The chance, at one look, of following up a difference that is not there. It costs only time.
_FALSE_LEAD_RATE = 0.2
# The rounds that each step of a bisection takes at least: a new attempt is more careful.
_ATTEMPTS = (0, 4, 13)
_SPAN_ATTEMPTS = 2


class CandidateSearch:
    def __init__(self, state: SearchState) -> None:
        self._state = state
        self._bisected: Counter[tuple[Line, Cell, Cell | None, int]] = Counter()
        self._spanned: Counter[tuple[Line, Cell, int]] = Counter()
        self._untried: dict[tuple[Line, Cell, Cell], Mask] = defaultdict(
            lambda: ~state.columns.none()
        )

    def run(self) -> list[Pair]:
        """Returns the pairs that are left, without the columns that were given up."""
        state = self._state
        while True:
            for line in state.lines:
                find_failures(state, line)
            pairs = [pair for line in state.lines for pair in open_pairs(state, line)]
            tests = sum(int((pair.columns & (pair.comparison.count >= 3)).sum()) for pair in pairs)
            tail = _FALSE_LEAD_RATE / 2 / max(tests, 1)
            leads = [(pair, pair.columns & pair.comparison.certain(tail)) for pair in pairs]
            leads = [(pair, columns) for pair, columns in leads if columns.any()]
            if not self._follow_one(leads):
                for pair, columns in leads:
                    pair.columns[columns] = False
                return pairs

    def _follow_one(self, leads: list[tuple[Pair, Mask]]) -> bool:
        """Steady first, since a steady step may account for the start-up differences too."""
        for metric in METRICS:
            wanted = self._state.columns.of_metric[metric]
            found = [(pair, columns & wanted) for pair, columns in leads]
            near = [(pair, columns) for pair, columns in found if pair.neighbours]
            widest = list(_widest(found))
            # One on each line, so that a large grid is not looked over again for each of them.
            followed: set[Line] = set()
            for pair, columns in [*near, *widest]:
                if pair.line not in followed and columns.any() and self._bisect(pair, columns):
                    followed.add(pair.line)
                    if self._state.question.bisect:
                        break  # what it found guides the search of the other lines
            if followed:
                return True
            if any(self._span(*lead) for lead in widest):
                return True
        return False

    def _bisect(self, pair: Pair, columns: Mask) -> bool:
        if self._try_blamed_boundary(pair, columns):
            return True
        # Far pairs that start in one cell are one question, whichever end looks the most distant.
        high = pair.high if pair.neighbours else None
        keys = {column: (pair.line, pair.low, high, column) for column in each(columns)}
        attempt = min((self._bisected[key] for key in keys.values()), default=len(_ATTEMPTS))
        if attempt >= len(_ATTEMPTS):
            return False
        due = self._state.columns.none()
        for column, key in keys.items():
            due[column] = self._bisected[key] == attempt
            self._bisected[key] += int(due[column])
        locate(self._state, pair.line, pair.low, pair.high, due, _ATTEMPTS[attempt])
        return True

    def _try_blamed_boundary(self, pair: Pair, columns: Mask) -> bool:
        """A marginal change takes very long to bisect, and most likely lies there."""
        for ends in blamed_boundaries(self._state, pair.line, pair.low, pair.high):
            untried = self._untried[pair.line, *ends]
            if (due := columns & untried & is_marginal(pair.comparison)).any():
                untried[due] = False
                confirm(self._state, pair.line, *ends, due, pair.comparison.mean)
                return True
        return False

    def _span(self, pair: Pair, columns: Mask) -> bool:
        for column in each(columns):
            key = pair.line, pair.low, column
            if self._spanned[key] < _SPAN_ATTEMPTS and pair.line.between(pair.low, pair.high):
                self._spanned[key] += 1
                confirm_span(self._state, pair.line, pair.low, pair.high, column)
                return True
        return False


def _widest(leads: list[tuple[Pair, Mask]]) -> Iterator[tuple[Pair, Mask]]:
    """Each column of each line, with only the pair over which it changes the most."""
    best: dict[tuple[Line, int], Pair] = {}
    for pair, columns in leads:
        for column in each(columns):
            rival = best.setdefault((pair.line, column), pair)
            if pair.comparison.size[column] > rival.comparison.size[column]:
                best[pair.line, column] = pair
    for pair, columns in leads:
        won = columns.copy()
        for column in each(columns):
            won[column] = best[pair.line, column] is pair
        yield pair, won
