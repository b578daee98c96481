"""From a good and a bad state to the smallest sets of packages that show what changed.

The packages go over to the bad state one unit after another, and that path is bisected. All this
only steers: a package is blamed once the search of its own releases has confirmed a boundary.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise

from wheelbisect import nvidia, phrases
from wheelbisect.model import Cell, Changes, Line
from wheelbisect.search.confirm import FEWEST_ROUNDS
from wheelbisect.search.crashes import is_alike
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.failures import may_be_lucky, passes_to_trust
from wheelbisect.search.leads import SUSPICION
from wheelbisect.search.moves import Moves, Names
from wheelbisect.search.search import next_move
from wheelbisect.search.state import SearchState, Step

_MOST_ROUNDS = 20  # for one mix, in each try
_LARGEST_SET = 5  # or one mix that only looks bad would have all its packages found needed
_MOST_PARTED = 4  # members of one unit that are tried apart


@dataclass
class Suspects:
    symptoms: list[Step] = field(default_factory=list)  # the first is of the bad state itself
    # In each set, the last is the one to hold back.
    sets: list[list[str]] = field(default_factory=list)
    along: dict[str, Names] = field(default_factory=dict)  # what each needs, and does not say
    inseparable: dict[str, list[str]] = field(default_factory=dict)  # never ran apart from it
    span: list[str] = field(default_factory=list)  # where no set was found, these hold a change
    rest: Cell | None = None  # the bad state, with what was found held back
    held: list[str] = field(default_factory=list)


def whole_line(changes: Changes, moved: Collection[str], name: str = "the bad state") -> Line:
    return Line("", {changes.mix(()): "the good state", changes.mix(moved): name})


def find_suspects(state: SearchState, changes: Changes, found: Suspects) -> None:
    """Fills `found` as it goes, so that a run that is cut short keeps what it has."""
    vars(found).update(vars(Suspects()))
    moves, rest = Moves(changes), frozenset(changes.versions)
    while symptom := _confirm_a_loss(state):
        found.symptoms.append(symptom)
        found.rest = None
        if not (smallest := _Narrowing(state, changes, moves, symptom, found).smallest_set(rest)):
            return
        found.sets.append(smallest := sorted(smallest, key=lambda name: name != "torch"))
        found.span = []
        for name in smallest:
            needed = moves.closure([name])
            found.along[name] = needed - Moves(changes).closure([name])
        state.progress.say(f"Suspected: {' with '.join(smallest)}")
        # A mix that crashed in this same case may have had a fault of its own.
        moves = moves if symptom.metric else Moves(changes)
        rest = _Mixes(state, changes, moves).without(rest, smallest[-1])
        found.held = moves.ordered(changes.versions.keys() - rest)[::-1]
        if not rest:
            return
        found.rest = changes.mix(rest)
        state.start_on(whole_line(changes, rest, "the other upgrades"))


def _confirm_a_loss(state: SearchState) -> Step | None:
    """A failure before a time, and then the largest."""
    while not state.regressions() and next_move(state):
        pass
    return max(state.regressions(), key=lambda s: (not s.metric, s.change), default=None)


def shows_failure(evidence: Evidence, cell: Cell, symptom: Step) -> bool:
    """Any other failure is the fault of the mix."""
    if not evidence[cell].fails(symptom.case):
        return False
    own, known = (evidence[each].problems[symptom.case] for each in (cell, symptom.after))
    is_other_crash = own.status == "crashed" and not is_alike(own.detail, [known.detail])
    return own.status == known.status and not is_other_crash


class _Mixes:
    """Runs mixes, and learns from those that cannot run what their packages need."""

    def __init__(self, state: SearchState, changes: Changes, moves: Moves) -> None:
        self._state, self._moves = state, moves
        self._mix = cache(changes.mix)  # each pass asks for the whole path again

    def without(self, packages: Names, held: str) -> Names:
        evidence, top = self._state.evidence, self._mix(packages)
        ends = evidence[self._state.baseline], evidence[top]
        cases = [case for case in self._state.question.cases if all(e.works(case) for e in ends)]

        def runs(moved: Names) -> bool:
            cell = self._mix(moved)
            self._state.check({cell: self._unknown(cell, cases)})
            crashes = (evidence[cell].problems.get(case) for case in cases)
            return not evidence[cell].void and all(not c or c.status != "crashed" for c in crashes)

        while (rest := self._moves.without(packages, [held])) and not runs(rest):
            self.learn(frozenset(), rest, packages, runs)
        return rest

    def learn(self, low: Names, broken: Names, high: Names, runs: Callable[[Names], bool]) -> None:
        """The unit that breaks a mix needs the one that mends it. `low` and `high` run."""
        breaker = self._turning_point(low, broken, runs)
        mender = self._turning_point(broken, high, lambda moved: not runs(moved))
        self._moves.learn(breaker, mender)
        names = (phrases.listing(self._moves.ordered(unit)[::-1]) for unit in (breaker, mender))
        self._state.progress.say(" cannot run without the new ".join(names))

    def _turning_point(
        self, low: Names, high: Names, is_like_low: Callable[[Names], bool]
    ) -> Names:
        path, first = self._path(low, high), 0
        last = len(path) - 1
        while last - first > 1:
            self._state.announce("looking for what a mix that cannot run needs")
            middle = (first + last) // 2
            first, last = (middle, last) if is_like_low(path[middle]) else (first, middle)
        return path[last] - path[first]

    def _path(self, low: Names, high: Names) -> list[Names]:
        return list(accumulate(self._moves.units(high - low), frozenset.union, initial=low))

    def _unknown(self, cell: Cell, cases: Sequence[str]) -> list[str]:
        record = self._state.evidence[cell]
        return [c for c in cases if not record.void and c not in (*record.passed, *record.problems)]


class _Narrowing(_Mixes):
    """Of one symptom."""

    def __init__(
        self, state: SearchState, changes: Changes, moves: Moves, symptom: Step, found: Suspects
    ) -> None:
        super().__init__(state, changes, moves)
        self._symptom, self._case, self._found = symptom, symptom.case, found
        self._column = state.columns.index[symptom.case, symptom.metric or "steady"]
        self._most_rounds = 0

    def smallest_set(self, top: Names) -> list[str]:
        """Empty where no one step accounts for enough."""
        # Disturbed processes can lead it astray, and the second try has more rounds to go by.
        return self._try(top) or self._try(top)

    def _try(self, top: Names) -> list[str]:
        self._most_rounds += _MOST_ROUNDS
        needed: list[Names] = []
        for _ in range(_LARGEST_SET):
            if not (step := self._bisect(self._closure(needed, top), top)):
                break
            unit, top, rise = step
            for units in ([unit], [*needed, unit]):
                moved = self._closure(units, top)
                if ((units[1:] or not needed) and moved == top) or self._shows(moved, rise):
                    return [name for each in units for name in self._at_fault(each, moved, rise)]
            needed.append(unit)
        return []

    def _closure(self, units: Sequence[Names], top: Names) -> Names:
        names = [name for unit in units for name in unit]
        while not self._runs(moved := self._moves.closure(names) & top):
            self.learn(frozenset(), moved, top, self._runs)
        return moved

    def _bisect(self, base: Names, top: Names) -> tuple[Names, Names, float] | None:
        """The unit with the largest rise, the mix that ends with it, and that rise.

        Each pass reads all the figures anew, so that a wrong turn is undone.
        """
        while len(path := self._path(base, top)) > 1:
            known = [at for at, moved in enumerate(path) if self._height(moved) is not None]
            heights = {at: self._height(path[at]) or 0 for at in known}
            low, high = max(pairwise(known), key=lambda ends: heights[ends[1]] - heights[ends[0]])
            rise, ends = heights[high] - heights[low], [path[low], path[high]]
            doubt, least = math.hypot(*map(self._doubt, ends)), self._threshold(ends[1])
            if rise + 2 * doubt < least:
                return None
            is_last = high - low == 1
            if self._repeat(ends, rise < SUSPICION * doubt, is_last):
                continue
            if is_last and rise < max(least, 2 * doubt):
                return None
            self._found.span = self._moves.ordered(path[high] - path[low])
            if is_last:
                return path[high] - path[low], path[high], rise
            left = math.ceil(math.log2(high - low))
            count = phrases.counted(len(path[high] - path[low]), "package")
            steps = phrases.counted(left, "step")
            self._state.announce(f"bisecting {count}, with about {steps} left", 2 * left + 20)
            if not self._runs(middle := path[(low + high) // 2]):
                self.learn(ends[0], middle, ends[1], self._runs)
        return None

    def _shows(self, moved: Names, rise: float) -> bool | None:
        """None if it cannot run."""
        while self._runs(moved):
            distance = (self._height(moved) or 0) - rise / 2
            if not self._repeat([moved], abs(distance) < SUSPICION * self._doubt(moved), True):
                return distance > 0
        return None

    def _at_fault(self, unit: Names, moved: Names, rise: float) -> list[str]:
        """Each member is left behind in turn, against its requirements, in case that runs."""
        members = self._moves.ordered(unit)
        parts = {name: {name} for name in members}
        for name in filter(nvidia.comes_with_torch, members if "torch" in unit else ()):
            parts["torch"] |= parts.pop(name)
        is_tried = 1 < len(parts) <= _MOST_PARTED
        shown = {
            n: self._shows(moved - part, rise) if is_tried else None for n, part in parts.items()
        }
        if needed := [name for name in parts if shown[name] is False]:
            return needed
        *others, head = [name for name in parts if shown[name] is None] or parts
        self._found.inseparable[head] = others
        return [head]

    def _runs(self, moved: Names) -> bool:
        cell, state = self._mix(moved), self._state
        if not self._symptom.metric:
            state.check({cell: self._unknown(cell, [self._case])})
            while may_be_lucky(state, cell, self._case):
                state.check({cell: [self._case]})
        while self._symptom.metric and self._height(moved) is None and self._can_time(cell):
            self._time([cell])
        return self._height(moved) is not None

    def _repeat(self, mixes: Sequence[Names], is_in_doubt: bool, is_decisive: bool) -> bool:
        """Takes another round, if these need one. A disturbed process must decide nothing."""
        state, cells = self._state, [self._mix(moved) for moved in mixes if moved]
        if not self._symptom.metric:
            # A failure that outlives a suspect may mean that a mix had only passed by luck.
            least = (2 + len(self._found.sets)) * passes_to_trust(state, self._case) * is_decisive
            records = {cell: state.evidence[cell] for cell in cells}
            cells = [
                c
                for c, r in records.items()
                if self._case not in r.problems and r.passed[self._case] < least
            ]
            state.check(dict.fromkeys(cells, (self._case,)))
            return bool(cells)
        least = self._most_rounds if is_in_doubt else FEWEST_ROUNDS * is_decisive
        rounds = {cell: state.evidence[cell].summary().rounds[self._column] for cell in cells}
        if cells := [cell for cell in cells if rounds[cell] < least and self._can_time(cell)]:
            state.announce(f"looking again at {len(cells)} of the mixes")
            self._time(
                [cell for cell in cells if rounds[cell] <= 2 * min(rounds[c] for c in cells)]
            )
        return bool(cells)

    def _can_time(self, cell: Cell) -> bool:
        return bool(self._state.may_ask(cell)[self._column])

    def _time(self, cells: Sequence[Cell]) -> None:
        columns = self._state.columns
        alone = bool(columns.startup[self._column])
        self._state.measure(dict.fromkeys(cells, columns.only(self._column)), alone)

    def _height(self, moved: Names) -> float | None:
        """How much of the symptom it shows: a log ratio, or 1 for the failure. None if unknown."""
        evidence, cell = self._state.evidence, self._mix(moved)
        if not moved or (cell == self._symptom.after and not self._symptom.metric):
            return float(bool(moved))
        if cell not in evidence.records:
            return None
        if self._symptom.metric:
            found = evidence.against_reference(cell)
            if found.count[self._column]:
                return float(found.mean[self._column])
            return self._symptom.change if evidence[cell].cut_off[self._column] else None
        if evidence[cell].works(self._case):
            return 0
        return 1 if shows_failure(evidence, cell, self._symptom) else None

    def _doubt(self, moved: Names) -> float:
        found = self._state.evidence.against_reference(self._mix(moved))
        return float(found.guess[self._column]) if moved and self._symptom.metric else 0

    def _threshold(self, moved: Names) -> float:
        found = self._state.evidence.against_reference(self._mix(moved))
        return float(found.threshold[self._column]) if self._symptom.metric else 1
