"""From a good and a bad state to the smallest sets of packages that show what changed.

The packages go over to the bad state one unit after another. That path is a line like any other,
and the same rules bisect it. All this only steers: a package is blamed once the search of its own
releases has confirmed a boundary.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from wheelbisect import nvidia, phrases
from wheelbisect.model import Cell, Changes, Line
from wheelbisect.progress import Progress
from wheelbisect.search import rules
from wheelbisect.search.blame import Witnesses
from wheelbisect.search.crashes import is_alike
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.judge import Assessment
from wheelbisect.search.moves import Moves, Names
from wheelbisect.search.priorities import candidates_that_matter
from wheelbisect.search.requests import Request, check, time_in_parts
from wheelbisect.search.search import search, take_and_isolate
from wheelbisect.search.steps import Step

_STAGE = "Trying some of the upgrades without the others"


@dataclass
class Suspects:
    """Filled as the search goes, so that a run that is cut short keeps what it has."""

    symptoms: list[Step] = field(default_factory=list)  # the first is of the bad state itself
    # In each set, the last is the one to hold back.
    sets: list[list[str]] = field(default_factory=list)
    along: dict[str, Names] = field(default_factory=dict)  # what each needs, and does not say
    inseparable: dict[str, list[str]] = field(default_factory=dict)  # never ran apart from it
    span: list[str] = field(default_factory=list)  # where no set was found, these hold a change
    rest: Line | None = None  # to the bad state, with what was found held back
    held: list[str] = field(default_factory=list)


def whole_line(changes: Changes, moved: Collection[str], name: str = "the bad state") -> Line:
    return Line("", {changes.mix(()): "the good state", changes.mix(moved): name})


def shows_failure(evidence: Evidence, cell: Cell, symptom: Step) -> bool:
    """Any other failure is the fault of the mix."""
    if not evidence[cell].fails(symptom.case):
        return False
    own, known = (evidence[each].problems[symptom.case] for each in (cell, symptom.after))
    is_other_crash = own.status == "crashed" and not is_alike(own.detail, [known.detail])
    return own.status == known.status and not is_other_crash


class MixSearch:
    def __init__(self, evidence: Evidence, changes: Changes, progress: Progress) -> None:
        self._evidence, self._changes, self._progress = evidence, changes, progress
        self._question, self._moves = evidence.question, Moves(changes)
        self._mix = cache(changes.mix)
        self.found = Suspects()

    def sets(self) -> Iterator[list[str]]:
        """Yields each as it is found, and only then looks for another among the rest."""
        found, changes = self.found, self._changes
        rest = frozenset(changes.versions)
        symptom = self._confirm_a_loss(self._question.lines[0])
        while symptom:
            found.symptoms.append(symptom)
            found.rest = None
            smallest = sorted(self._smallest_set(symptom, rest), key=lambda name: name != "torch")
            if not smallest:
                return
            found.sets.append(smallest)
            found.span = []
            for name in smallest:
                found.along[name] = self._moves.closure([name]) - Moves(changes).closure([name])
            self._progress.say(f"Suspected: {' with '.join(smallest)}")
            yield smallest
            # A mix that crashed in this case may have had a fault of its own.
            if not symptom.metric:
                self._moves = Moves(changes)
            rest = self._without(rest, smallest[-1])
            found.held = self._moves.ordered(changes.versions.keys() - rest)[::-1]
            if not rest:
                return
            found.rest = whole_line(changes, rest, "the other upgrades")
            symptom = self._confirm_a_loss(found.rest)

    def _confirm_a_loss(self, line: Line) -> Step | None:
        """A failure before a time, and then the largest."""
        evidence, is_first = self._evidence, not self.found.symptoms
        evidence.ask(replace(self._question, lines=[line], has_regression=not is_first))
        search(evidence, self._progress, until=lambda: Assessment(evidence).regressions)
        return max(Assessment(evidence).regressions, key=lambda step: step.change, default=None)

    def _smallest_set(self, symptom: Step, top: Names) -> list[str]:
        """Empty where no one step accounts for enough."""
        top = self._named_by_the_failure(symptom, top) or top
        needed: list[Names] = []
        for _ in range(self._evidence.policy.largest_set):
            found = self._bisect(symptom, self._closure(symptom, needed, top), top)
            if not found:
                break
            unit, top, step = found
            for units in ([unit], [*needed, unit]) if needed else ([unit],):
                moved = self._closure(symptom, units, top)
                if moved == top or self._shows(symptom, step, moved):
                    return [n for each in units for n in self._at_fault(symptom, step, each, moved)]
            needed.append(unit)
        return []

    def _named_by_the_failure(self, symptom: Step, top: Names) -> Names | None:
        """A package that the error's message names is worth trying before any bisection."""
        if symptom.metric:
            return None
        problem = self._evidence[symptom.after].problems[symptom.case]
        words = re.findall(r"\w+", f"{problem.detail} {problem.error}".lower())
        named = [name for name in (word.replace("_", "-") for word in words) if name in top]
        if not named:
            return None
        moved = self._moves.closure(named[:1]) & top
        return moved if self._shows(symptom, symptom, moved) else None

    def _bisect(self, symptom: Step, base: Names, top: Names) -> tuple[Names, Names, Step] | None:
        """The unit with the largest rise, the mix that ends with it, and that rise."""
        evidence = self._evidence
        while base != top:
            path = self._moves.path(base, top)
            names = {self._mix(each): phrases.counted(len(each), "upgrade") for each in path}
            line = evidence.lines.make("", names)
            broken = self._narrow(symptom, line)
            if broken:
                if broken in (line.cells[0], line.cells[-1]):
                    return None
                self._learn(
                    base, path[line.position[broken]], top, lambda m: self._runs(symptom, m)
                )
                continue
            rise = next(iter(candidates_that_matter(Assessment(evidence))), None)
            if not rise:
                if self._sample_again(symptom, line):
                    continue
                return None
            low, high = line.position[rise.before], line.position[rise.after]
            self.found.span = self._moves.ordered(path[high] - path[low])
            witnesses = Witnesses(evidence)  # a disturbed or lucky process must decide nothing
            witnesses.show(rise, rise.before, rise.after)
            if not self._take(witnesses.request(_STAGE)):
                return (path[high] - path[low], path[high], rise) if high == low + 1 else None
        return None

    def _narrow(self, symptom: Step, line: Line) -> Cell | None:
        """Bisects the line, unless it meets a mix that cannot run, which is returned."""
        evidence = self._evidence

        def broken() -> Cell | None:
            tried = (cell for cell in evidence.records if cell in line.position)
            return next((cell for cell in tried if self._is_broken(symptom, cell)), None)

        evidence.ask(replace(self._question, lines=[line], symptom=(symptom.case, symptom.metric)))
        search(evidence, self._progress, (rules.isolate, rules.bisect), until=broken)
        return broken()

    def _sample_again(self, symptom: Step, line: Line) -> bool:
        """Noise may hide a rise that must be there."""
        evidence, ends = self._evidence, (line.cells[0], line.cells[-1])
        if not symptom.metric:
            witnesses = Witnesses(evidence)
            witnesses.show(symptom, *ends)
            return self._take(witnesses.request(_STAGE))
        column = evidence.columns.index[symptom.case, symptom.metric]
        policy, needs = evidence.policy, {}
        for cell in (c for c in line.cells if c in evidence.records and c != evidence.baseline):
            count = evidence.against_reference(cell).count[column]
            # Until it can be set aside, one disturbed round of any mix makes all look noisy.
            if 1 < count < policy.rounds_a_trim or (cell in ends and count < policy.trial_rounds):
                needs[cell] = evidence.columns.mask([column]) & evidence.may_ask(cell)
        return self._take(time_in_parts(_STAGE, needs, evidence))

    def _shows(self, symptom: Step, rise: Step, moved: Names) -> bool | None:
        """Whether the mix has the rise, against the good state. None if it cannot run."""
        cell = self._mix(moved)
        while not self._is_broken(symptom, cell):
            witnesses = Witnesses(self._evidence)
            shown = bool(moved) and witnesses.show(rise, self._evidence.baseline, cell)
            if not self._take(witnesses.request(_STAGE)):
                return shown
        return None

    def _at_fault(self, symptom: Step, rise: Step, unit: Names, moved: Names) -> list[str]:
        """Each member is left behind in turn, against its requirements, in case that runs."""
        parts = {name: {name} for name in self._moves.ordered(unit)}
        if "torch" in unit:
            for name in filter(nvidia.comes_with_torch, list(parts)):
                parts["torch"] |= parts.pop(name)
        shown: dict[str, bool | None] = dict.fromkeys(parts)
        if 1 < len(parts) <= self._evidence.policy.most_parted:
            shown = {name: self._shows(symptom, rise, moved - part) for name, part in parts.items()}
        needed = [name for name in parts if shown[name] is False]
        if needed:
            return needed
        *others, head = [name for name in parts if shown[name] is None] or parts
        self.found.inseparable[head] = others
        return [head]

    def _closure(self, symptom: Step, units: Sequence[Names], top: Names) -> Names:
        """These units, and all that they turn out to need."""
        names = [name for unit in units for name in unit]
        while True:
            moved = self._moves.closure(names) & top
            if moved == top or self._runs(symptom, moved):
                return moved
            self._learn(frozenset(), moved, top, lambda each: self._runs(symptom, each))

    def _without(self, packages: Names, held: str) -> Names:
        """These, but for the one that is held back and all that turns out to need it."""
        evidence = self._evidence
        ends = evidence.home, evidence[self._mix(packages)]
        cases = [case for case in self._question.cases if all(end.works(case) for end in ends)]

        def runs(moved: Names) -> bool:
            record = evidence[self._run_once(moved, cases)]
            problems = (record.problems[case] for case in cases if case in record.problems)
            return not record.void and all(each.status != "crashed" for each in problems)

        while True:
            rest = self._moves.without(packages, [held])
            if not rest or runs(rest):
                return rest
            self._learn(frozenset(), rest, packages, runs)

    def _learn(self, low: Names, broken: Names, high: Names, runs: Callable[[Names], bool]) -> None:
        """The unit that breaks a mix needs the one that fixes it. `low` and `high` run."""
        breaker = self._first_unit(low, broken, lambda moved: not runs(moved))
        fixer = self._first_unit(broken, high, runs)
        self._moves.learn(breaker, fixer)
        names = (phrases.listing(self._moves.ordered(unit)[::-1]) for unit in (breaker, fixer))
        self._progress.say(" cannot run without the new ".join(names))

    def _first_unit(self, low: Names, high: Names, holds: Callable[[Names], bool]) -> Names:
        """With which something holds, as it does for `high` and not for `low`."""
        path = self._moves.path(low, high)
        at = bisect_left(path, True, lo=1, hi=len(path) - 1, key=holds)
        return path[at] - path[at - 1]

    def _runs(self, symptom: Step, moved: Names) -> bool:
        cases = [symptom.case] if symptom.case in self._question.cases else self._question.cases[:1]
        return not self._is_broken(symptom, self._run_once(moved, cases))

    def _run_once(self, moved: Names, cases: Sequence[str]) -> Cell:
        cell, evidence = self._mix(moved), self._evidence
        unknown = [case for case in cases if not evidence[cell].has_run(case)]
        self._take(check(_STAGE, {cell: unknown}, evidence))
        return cell

    def _is_broken(self, symptom: Step, cell: Cell) -> bool:
        """It can show neither that it has the symptom, nor that it has not."""
        evidence, record = self._evidence, self._evidence[cell]
        if record.void or record.is_idle(symptom.case):
            return True
        if symptom.metric:
            column = evidence.columns.index[symptom.case, symptom.metric]
            return not record.may_run[column]
        return record.fails(symptom.case) and not shows_failure(evidence, cell, symptom)

    def _take(self, request: Request | None) -> bool:
        return take_and_isolate(request, self._evidence, self._progress)
