"""Finds out whether a crash is the fault of a release's dependencies, by trying others."""

from collections.abc import Callable, Sequence

from wheelbisect.model import CaseResult, Cell, Sample, label
from wheelbisect.packages.plan import Plan
from wheelbisect.progress import Progress

Passing = Callable[[Plan, Cell, Sequence[str]], list[str]]  # runs cases, and gives those that pass


class DependencyTrials:
    def __init__(self, passing: Passing, progress: Progress) -> None:
        self._passing, self._progress = passing, progress
        self._needs: dict[Cell, list[str]] = {}  # the cases that other dependencies have fixed
        self._hopeless: set[object] = set()

    def better_plan(self, plan: Plan, sample: Sample, runs_somewhere: bool) -> Plan:
        """With one set for the whole range if there is one, and else a set of this cell's own."""
        cell = sample.cell
        # One case stands for all that end in the same words, which may be a whole suite.
        cases = {each.detail: c for c, each in sample.cases.items() if each.status == "crashed"}
        endings = tuple(cases)
        # A job that has run nowhere, and always ends alike, is itself broken.
        if not cases or cell in plan.own or (not runs_somewhere and endings in self._hopeless):
            return plan
        found = self._first_that_passes(plan, cell, {c: sample.cases[c] for c in cases.values()})
        if not found:
            self._hopeless.add(endings)
            return plan
        own, passed = found
        is_new = cell not in self._needs
        self._needs[cell] = passed
        return next(filter(self._runs_all, own.spread(cell)), own) if is_new else own

    def _first_that_passes(
        self, plan: Plan, cell: Cell, crashes: dict[str, CaseResult]
    ) -> tuple[Plan, list[str]] | None:
        endings = tuple(each.detail for each in crashes.values())
        output = "\n".join(line for r in crashes.values() for line in (r.detail, *r.last_lines))
        for dependencies in plan.alternatives(cell, output):
            if {(dependencies, endings), (dependencies, cell)} & self._hopeless:
                continue
            own = plan.with_own(cell, dependencies)
            if not own.differs(plan, cell):
                self._hopeless.add((dependencies, cell))
                continue
            self._progress.say(f"Trying {label(cell)} with {dependencies}, since it crashes")
            passed = self._passing(own, cell, list(crashes))
            if passed and not self._passing(plan, cell, passed):
                return own, passed
            self._hopeless.add((dependencies, endings))
            if passed:  # it crashes only at times
                break
        return None

    def _runs_all(self, plan: Plan) -> bool:
        needs = self._needs.items()
        return all(c in plan.own or self._passing(plan, c, cases) == cases for c, cases in needs)
