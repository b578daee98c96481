"""Whose fault a step is: the release alone, a pair of packages, or a library that it moved."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from wheelbisect.model import Cell, Line, with_version
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.failures import has_enough_passes, is_stuck, passes_to_trust
from wheelbisect.search.requests import Request, check, time_in_parts
from wheelbisect.search.steps import Step


@dataclass
class Blame:
    given: dict[str, str] = field(default_factory=dict)  # the versions that it needs beside it
    # The steps of libraries that moved with this release, where they account for all of it.
    explained_by: list[Step] = field(default_factory=list)


class Witnesses:
    """Asks whether other cells show a step too, and notes what must be sampled to tell."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._to_check: dict[Cell, set[str]] = defaultdict(set)
        self._to_time: dict[Cell, set[int]] = defaultdict(set)  # columns

    def show(self, step: Step, before: Cell, after: Cell, share: float = 0.5) -> bool | None:
        """Whether the two differ by that share of the step. None where that is not known."""
        if step.metric:
            return self._show_change(step, before, after, share)
        evidence, case = self._evidence, step.case
        # No confirmation follows that would undo a lucky pass, so twice as many are asked for.
        passes, is_known = 2 * passes_to_trust(evidence, case) - 1, True
        for cell in (before, after):
            record = evidence[cell]
            if record.void or record.is_idle(case) or is_stuck(evidence, cell):
                return None
            if not (record.fails(case) or has_enough_passes(evidence, cell, case, passes)):
                self._to_check[cell].add(case)
                is_known = False
        if not is_known:
            return None
        good, bad = (before, after) if step.is_worse else (after, before)
        return evidence[bad].fails(case) and not evidence[good].fails(case)

    def request(self, stage: str) -> Request | None:
        evidence = self._evidence
        needs = {cell: evidence.columns.mask(sorted(own)) for cell, own in self._to_time.items()}
        return check(stage, self._to_check, evidence) or time_in_parts(stage, needs, evidence)

    def _show_change(self, step: Step, before: Cell, after: Cell, share: float) -> bool | None:
        assert step.metric
        evidence, column = self._evidence, self._evidence.columns.index[step.case, step.metric]
        found = {cell: evidence.against_reference(cell) for cell in (before, after)}
        cells = [cell for cell in found if not evidence.is_reference(cell)[column]]
        rounds = min(found[cell].count[column] for cell in cells)
        if rounds:
            shown = (found[after].mean[column] - found[before].mean[column]) / step.change
            error = max(found[cell].error[column] for cell in cells) / abs(step.change)
            # One round of a disturbed process must decide nothing.
            if rounds > 1 and abs(shown - share) > evidence.policy.suspicion * error:
                return bool(shown > share)
        if all(evidence.may_ask(cell)[column] for cell in cells):
            for cell in cells:
                self._to_time[cell].add(column)
        return None


class Attribution:
    """The blame for each confirmed step on these lines, as far as the evidence goes."""

    def __init__(self, evidence: Evidence, lines: Sequence[Line]) -> None:
        self._evidence, self._lines = evidence, lines
        self.witnesses = Witnesses(evidence)
        self.blames = {step: Blame() for step in evidence.steps if step.line in lines}
        self.twins: list[Step] = []  # the same steps on parallel lines, which need no second proof
        self.swap_lines: list[Line] = []  # of a library that moved with torch, and shows its step
        for step, blame in list(self.blames.items()):
            self._check_parallel_lines(step, blame)
            if step.line.package == "torch" and not (blame.given or step.is_drift):
                self._swap_libraries(step, blame)

    def _check_parallel_lines(self, step: Step, blame: Blame) -> None:
        """A step that is absent beside other versions of the other axes takes a pair."""
        first, last = step.line.position[step.before], step.line.position[step.after]
        versions = list(step.line.versions.values())
        for line in self._lines:
            if line is step.line or line.package != step.line.package:
                continue
            if list(line.versions.values()) != versions:
                continue
            own = (other for other in self.blames if other.line is line and other.is_like(step))
            if any(other.overlaps(first, last) for other in own):
                continue
            before, after = line.cells[first], line.cells[last]
            shown = self.witnesses.show(step, before, after)
            if shown:
                self.twins.append(replace(step, line=line, before=before, after=after))
            elif shown is False:
                blame.given |= self._partners(step, blame, dict(before))

    def _partners(self, step: Step, blame: Blame, absent: Mapping[str, str]) -> dict[str, str]:
        """Takes over the versions beside which it is absent, one by one, but for those it needs."""
        others = {p: v for p, v in step.before if p != step.line.package and absent.get(p, v) != v}
        if others.keys() & blame.given.keys():
            return {}  # that explains it already
        ends = step.before, step.after
        needed: dict[str, str] = {}
        for number, (package, version) in enumerate(others.items(), 1):
            before, after = (with_version(cell, package, absent[package]) for cell in ends)
            is_all_that_is_left = number == len(others) and not needed
            if not is_all_that_is_left and self.witnesses.show(step, before, after):
                ends = before, after
            else:
                needed[package] = version
        return needed

    def _swap_libraries(self, step: Step, blame: Blame) -> None:
        """Gives the old torch each new library, and the new torch each old one."""
        evidence, before, after = self._evidence, step.before, step.after
        for package, versions in evidence.sampler.swaps(before, after).items():
            swapped = {with_version(before, package, version): version for version in versions[1:]}
            line = evidence.lines.make(package, {before: versions[0], **swapped})
            newest = line.cells[-1]
            shown = self.witnesses.show(step, before, newest)
            if shown is False:
                reverted = with_version(after, package, versions[0])
                if self.witnesses.show(step, before, reverted) is False:
                    blame.given[package] = versions[-1]
            if not shown:
                continue
            if line not in self.swap_lines:
                self.swap_lines.append(line)
            found = [each for each in evidence.steps if each.line is line and each.is_like(step)]
            self.blames |= {each: Blame() for each in found}
            remainder = evidence.policy.remainder
            if found and self.witnesses.show(step, newest, after, remainder) is False:
                blame.explained_by = found
                return
