"""The one answer to "is it worse?", for the search, the verdict, the pins and every table."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wheelbisect.model import METRICS, Cell, Judgement, Line, oldest_first, with_version
from wheelbisect.search.blame import Attribution
from wheelbisect.search.call_harms import CallAssessment
from wheelbisect.search.columns import indices
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.failures import has_enough_passes, passes_to_trust
from wheelbisect.search.lines import spread
from wheelbisect.search.stats import Comparison, Floats
from wheelbisect.search.steps import Step

Judgements = NDArray[np.int_]


def classify(found: Comparison, unexplained: Floats) -> Judgements:
    """Each figure by its own interval. Only a confirmed step makes one `WORSE`."""
    tests = {
        Judgement.UNMEASURED: found.count == 0,
        Judgement.SUSPECT: unexplained > found.threshold,
        Judgement.BETTER: (found.mean < 0) & found.differs,
        Judgement.SAME: np.abs(found.mean) + found.margin < found.threshold,
        Judgement.NOT_WORSE: found.mean + found.margin < found.threshold,
    }
    return np.select(list(tests.values()), list(map(int, tests)), int(Judgement.UNRESOLVED))


class Assessment:
    """What the evidence so far amounts to. It changes nothing, and is made anew for each look."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.question, self.policy = evidence, evidence.question, evidence.policy
        self.baseline = evidence.baseline

    @cached_property
    def lines(self) -> list[Line]:
        """`grid` searches all. `bisect` takes each axis from the baseline and the far corner."""
        question, lines = self.question, self.evidence.lines
        if question.lines:
            return list(question.lines)
        if not question.bisect:
            return lines.of_grid(question.axes)
        near, corner = lines.through(question.axes, self.baseline), self.baseline
        for line in near:
            others = [cell for cell in self._probes_of(line) if cell != self.baseline]
            others = [cell for cell in others if not self.evidence[cell].is_dead]
            if others:
                is_newer = line.position[others[-1]] > line.position[self.baseline]
                far = others[-1] if is_newer else others[0]
                corner = with_version(corner, line.package, line.versions[far])
        earlier = [step.line for step in self.evidence.steps if step.line.package in question.axes]
        return list(dict.fromkeys([*near, *lines.through(question.axes, corner), *earlier]))

    @cached_property
    def probes(self) -> list[Cell]:
        """The cells that are always measured, and on which `clean` rests."""
        if self.question.bisect:
            cells = [cell for line in self.lines for cell in self._probes_of(line)]
        else:
            cells = [cell for line in self.lines for cell in line.cells]
        if not (self.question.bisect or self.question.lines):
            cells = list(oldest_first(self.question.axes))
        return list(dict.fromkeys([self.baseline, *cells]))

    def _probes_of(self, line: Line) -> list[Cell]:
        def tells(cell: Cell) -> bool:
            """A cell that fails is an answer too: bisection finds where the failures begin."""
            record = self.evidence.records.get(cell)
            return (
                not record
                or not record.is_dead
                or (not record.void and record.failures.total() > 0)
            )

        return spread(line, self.baseline, tells, self.policy.window_share)

    @cached_property
    def attribution(self) -> Attribution:
        return Attribution(self.evidence, self.lines)

    @cached_property
    def calls(self) -> CallAssessment:
        lines = list(filter(self.is_used, self.lines))
        return CallAssessment(self.evidence, lines, self.home_position)

    @cached_property
    def steps(self) -> list[Step]:
        """Those that are confirmed, and their twins on parallel lines."""
        return [*self.attribution.blames, *self.attribution.twins]

    @cached_property
    def named_steps(self) -> list[Step]:
        """One for each boundary, case and metric that a release is to blame for."""
        distinct: dict[object, Step] = {}
        for step, blame in self.attribution.blames.items():
            if step.line.package and not blame.explained_by:
                ends = step.line.versions[step.before], step.line.versions[step.after]
                distinct.setdefault((step.line.package, ends, step.case, step.metric), step)
        return list(distinct.values())

    def was_cut_off(self, step: Step) -> bool:
        """Whether its slow side was stopped unfinished, so that the true change is larger."""
        column = self.evidence.columns.index[step.case, "steady"]
        return step.metric not in (None, "memory") and bool(self.evidence[step.bad].cut_off[column])

    @cached_property
    def harms(self) -> list[Step]:
        """The steps whose bad side is to be kept out of the pin."""
        return [step for step in self.steps if self._is_harm(step)]

    @cached_property
    def regressions(self) -> list[Step]:
        """Losses against an older release; or, where the user gave a baseline, against that."""
        chosen = self.question.is_chosen
        return [step for step in self.harms if step.is_worse or chosen(step.line.package)]

    @cached_property
    def fixes(self) -> list[Step]:
        """The oldest gains after the baseline: of a case that fails there, or else of a figure."""
        gains = [step for step in self.steps if not step.is_worse]
        gains = [s for s in gains if self.home_position(s.line) <= s.line.position[s.before]]
        if self.baseline_fails:
            gains = [s for s in gains if not s.metric and self.evidence.home.fails(s.case)]
        elif any(not each.metric for each in self.calls.fixes):
            gains = []
        else:
            gains = [s for s in gains if s.metric and self.is_better(s.after, s)]
        oldest: dict[Line, Cell] = {}
        for step in sorted(gains, key=lambda step: step.line.position[step.after]):
            oldest.setdefault(step.line, step.after)
        return [step for step in gains if step.after == oldest[step.line]]

    @cached_property
    def baseline_fails(self) -> bool:
        return any(map(self.evidence.home.fails, self.evidence.home.failures))

    @cached_property
    def is_decided(self) -> bool:
        """The verdict stands, so nothing more need be shown to be unchanged."""
        if self.question.find == "fix":
            return bool(self.fixes or self.calls.fixes)
        return self.question.has_regression or bool(self.regressions or self.calls.regressions)

    @cached_property
    def compares_figures(self) -> bool:
        """Not where all that is asked is which release makes a failing case pass."""
        return not (self.question.find == "fix" and self.baseline_fails)

    def is_better(self, cell: Cell, fix: Step) -> bool:
        """Whether a cell has most of what a step gained, beside the baseline."""
        if not fix.metric:
            passes = passes_to_trust(self.evidence, fix.case)
            return has_enough_passes(self.evidence, cell, fix.case, passes)
        column = self.evidence.columns.index[fix.case, fix.metric]
        return bool(self.evidence.against_reference(cell).mean[column] < fix.change / 2)

    def is_used(self, line: Line) -> bool:
        """A library that no case used cannot be at fault."""
        return not line.package or any(line.package in self.evidence[c].used for c in line.cells)

    def home_position(self, line: Line) -> int:
        own = dict(self.baseline).get(line.package)
        return next((at for at, each in enumerate(line.versions.values()) if each == own), 0)

    def _is_harm(self, step: Step) -> bool:
        line, evidence = step.line, self.evidence
        if step.is_worse and not self.question.is_chosen(line.package):
            return True
        home = self.home_position(line)
        is_away = (
            home < line.position[step.after] if step.is_worse else home > line.position[step.before]
        )
        if not is_away or self.question.lines:
            return is_away
        if not step.metric:
            return evidence.home.works(step.case)
        # A loss that only undoes a gain is no worse than the baseline that the user gave.
        column = evidence.columns.index[step.case, step.metric]
        good, bad = map(evidence.against_reference, (step.good, step.bad))
        is_gained = good.mean[column] < -good.threshold[column]
        return not (is_gained and bad.mean[column] < bad.threshold[column])

    def past(self, step: Step, towards_bad: bool = True) -> tuple[Cell, ...]:
        """The cells of its line on one side of a step, as far as the next that undoes it."""
        line, start = step.line, step.good if towards_bad else step.bad
        direction = 1 if step.is_worse == towards_bad else -1
        cells = line.cells[line.position[start] :: direction][1:]
        for other in self.steps:
            is_kin = other.line is line and (other.case, other.metric) == (step.case, step.metric)
            end = other.good if towards_bad else other.bad
            if is_kin and other.is_worse != step.is_worse and end in cells:
                cells = cells[: cells.index(end)]
        return cells

    @cached_property
    def shut_out(self) -> set[Cell]:
        """The cells past a harm, whether they ran or not."""
        return {cell for step in self.harms for cell in self.past(step)} | self.calls.shut_out

    @cached_property
    def fixed_cells(self) -> set[Cell]:
        """The cells past a fix, whether they ran or not."""
        fixed = {cell for fix in self.fixes for cell in self.past(fix, towards_bad=False)}
        return fixed | self.calls.fixed_cells

    def _later_on_its_axis(self, step: Step) -> Iterator[Cell]:
        """The cells of any line that have a release from the bad side of a step."""
        versions, at = list(step.line.versions.values()), step.line.position[step.bad]
        bad = set(versions[at:] if step.is_worse else versions[: at + 1])
        for cell in self.evidence.records:
            if dict(cell).get(step.line.package) in bad:
                yield cell

    @cached_property
    def figures(self) -> Judgements:
        """For each row of the evidence's table, and each column."""
        table = self.evidence.table()
        judged = classify(table.comparison, table.unexplained)
        for step in self.steps:
            if step.metric and step not in self.harms:
                self._mark_gain(judged, step)
        marked = set()
        for step in (step for step in self.harms if step.metric):
            self._mark_line(judged, step)
            key = step.line.package, step.line.versions[step.bad], step.case, step.metric
            if key not in marked:
                marked.add(key)
                self._mark_other_lines(judged, step)
        # A first call holds one steady call, and a cold call holds a first one.
        is_up = np.split(table.comparison.mean > table.comparison.threshold, len(METRICS), axis=1)
        steady, first, cold, _ = np.split(judged, len(METRICS), axis=1)
        first[is_up[1] & (steady == Judgement.WORSE)] = Judgement.WORSE
        cold[is_up[2] & (np.maximum(steady, first) == Judgement.WORSE)] = Judgement.WORSE
        return judged

    def _mark_gain(self, judged: Judgements, step: Step) -> None:
        assert step.metric
        table, column = self.evidence.table(), self.evidence.columns.index[step.case, step.metric]
        for cell in self.past(step, towards_bad=False):
            at = table.row(cell), column
            if table.comparison.mean[at] < -max(
                table.comparison.threshold[at], abs(step.change) / 2
            ):
                judged[at] = Judgement.BETTER

    def _mark_line(self, judged: Judgements, step: Step) -> None:
        assert step.metric
        table, column = self.evidence.table(), self.evidence.columns.index[step.case, step.metric]
        found, inside = table.comparison, step.line.between(step.before, step.after)
        good = table.row(step.good), column
        # A good side that only seems better than the baseline would make level releases look worse.
        level = max(found.mean[good], min(found.mean[good] + found.margin[good], 0))
        if self.question.is_chosen(step.line.package) and not self.question.lines:
            level = 0
        for cell in self.past(step):
            at = table.row(cell), column
            if cell == self.baseline or not (found.count[at] or cell == step.bad):
                continue
            least = found.threshold[at]
            if cell not in inside:
                least = min(least, abs(step.change) / 2)
            if cell == step.bad or found.mean[at] - level > least:
                judged[at] = Judgement.WORSE
            elif judged[at] == Judgement.UNRESOLVED and cell not in inside:
                judged[at] = Judgement.SUSPECT  # until it is shown to be fixed

    def _mark_other_lines(self, judged: Judgements, step: Step) -> None:
        assert step.metric
        table, column = self.evidence.table(), self.evidence.columns.index[step.case, step.metric]
        found = table.comparison
        for cell in self._later_on_its_axis(step):
            at = table.row(cell), column
            is_large = found.mean[at] > max(abs(step.change) / 2, found.threshold[at])
            is_sure = found.mean[at] - found.margin[at] > found.threshold[at]
            # On its own line, a cell that is not yet marked may come after a fix.
            is_on_another_line = cell not in step.line.position
            if judged[at] == Judgement.SUSPECT and (is_sure or (is_large and is_on_another_line)):
                judged[at] = Judgement.WORSE

    def figure(self, cell: Cell, column: int) -> Judgement:
        return Judgement(self.figures[self.evidence.table().row(cell), column])

    @cached_property
    def cells(self) -> dict[Cell, Judgement]:
        """Each cell that was tried, by the worst of its cases."""
        evidence, columns = self.evidence, self.evidence.columns
        failing = self._failing_cells()
        due = columns.steady & columns.timed & evidence.is_reference(self.baseline)
        due &= self.compares_figures
        judged = {}
        for cell, figures in zip(evidence.records, self.figures.tolist(), strict=False):
            record = evidence[cell]
            own = {figures[column] for column in indices(due & ~record.cut_off)}
            # Any other figure counts only where it is worse, or looks so.
            own |= {figures[c] for c in indices(record.may_run)} & {
                Judgement.SUSPECT,
                Judgement.WORSE,
            }
            if any(
                figures[column] > Judgement.NOT_WORSE for column in indices(due & record.cut_off)
            ):
                own.add(Judgement.WORSE if Judgement.WORSE in figures else Judgement.SUSPECT)
            if not record.passed or not all(map(record.works, self.working_cases)):
                own.add(Judgement.UNMEASURED)
            if cell in failing:
                own.add(failing[cell])
            if cell in self.calls.cells:
                own.add(self.calls.cells[cell])
            judged[cell] = _worst(own)
        if evidence.home.passed:
            judged[self.baseline] = Judgement.SAME
        return judged

    def cell(self, cell: Cell) -> Judgement:
        return self.cells.get(cell, Judgement.UNMEASURED)

    @cached_property
    def working_cases(self) -> list[str]:
        """Those that work in the baseline."""
        return [case for case in self.question.cases if self.evidence.home.works(case)]

    def _failing_cells(self) -> dict[Cell, Judgement]:
        evidence = self.evidence
        doubts = (*evidence.held, *evidence.odd_values, *evidence.unrepeated_crashes)
        judged = {each.cell: Judgement.SUSPECT for each in doubts}
        for cell, record in evidence.records.items():
            if any(record.fails(case) and evidence.home.works(case) for case in record.failures):
                judged[cell] = Judgement.SUSPECT
        for step in (step for step in self.harms if not step.metric):
            passes = passes_to_trust(evidence, step.case)
            for cell in self.past(step):
                is_trusted = has_enough_passes(evidence, cell, step.case, passes)
                if evidence[cell].works(step.case) and not is_trusted:
                    judged.setdefault(cell, Judgement.SUSPECT)
            for cell in (*self.past(step), *self._later_on_its_axis(step)):
                if evidence[cell].fails(step.case):
                    judged[cell] = Judgement.WORSE
        return judged


def _worst(judgements: set[int]) -> Judgement:
    """A cell that is better in one case and the same in the others is better."""
    worst = Judgement(max(judgements, default=Judgement.SAME))
    if worst == Judgement.SAME and Judgement.BETTER in judgements:
        return Judgement.BETTER
    return worst
