"""Compares a few cells with a good one, by the same rounds and statistics as the search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.model import IMPORT, Case, Cell, Metric, Question, Round, Sample
from wheelbisect.progress import Progress
from wheelbisect.result import ratio_interval, rounded
from wheelbisect.search.state import SearchState

FEWEST_ROUNDS, MOST_ROUNDS = 3, 20
_PATIENCE_SECONDS = 90  # for one cell's rounds beyond the fewest


@dataclass(frozen=True)
class Outcome:
    """Against the good cell, in logs."""

    mean: float
    margin: float
    guess: float  # of its standard error
    threshold: float
    rounds: int
    is_open: bool  # whether another round may be taken

    @property
    def ratio(self) -> float | None:
        return rounded(math.exp(self.mean)) if self.rounds else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return ratio_interval(self.mean - self.margin, self.mean + self.margin)

    @property
    def is_worse(self) -> bool:
        return self.rounds >= FEWEST_ROUNDS and self.mean > max(self.threshold, self.margin)

    @property
    def looks_worse(self) -> bool:
        return self.mean + self.guess > self.threshold


class _Fixed:
    """A sampler whose environments are what they are, with no other dependencies to try."""

    def __init__(self, sampler: ProcessSampler) -> None:
        self._sampler, self.width, self.mismatch = sampler, sampler.width, sampler.values.mismatch

    def take(self, rounds: Sequence[Round]) -> list[list[Sample]]:
        return self._sampler.take(rounds)

    def vet(self, fast: Cell, slow: Cell, case: str) -> None:
        """The run that is being explained has done that."""

    def start_over(self) -> None:
        """Nothing here voids a sample."""

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        return {}


class Trial:
    def __init__(
        self,
        sampler: ProcessSampler,
        cases: Sequence[Case],
        good: Cell,
        threshold: float,
        serial: bool,
        progress: Progress,
    ) -> None:
        whole: list[Metric] = ["steady", "memory", "cold"]
        question = Question(
            axes={axis: [value] for axis, value in good},
            cases=[case.name for case in cases],
            threshold=threshold,
            serial=serial,
            times_import=True,
            untimed=frozenset(case.name for case in cases if not case.is_timed),
            metrics={case.name: whole for case in cases if case.command},
        )
        self.good, self._state = good, SearchState(question, _Fixed(sampler), progress)
        self._begun: set[tuple[Cell, str]] = set()

    def measure(self, wanted: Mapping[Cell, Sequence[str]], metric: Metric) -> None:
        """One round. A cell's first fills its caches, and need not be taken alone."""
        state, columns = self._state, self._state.columns
        needs = {
            cell: sum((columns.only(columns.index[c, metric]) for c in cases), columns.none())
            for cell, cases in wanted.items()
        }
        cases = {cell: [c for c in each if c != IMPORT] for cell, each in wanted.items()}
        cases[self.good] = list(dict.fromkeys(c for each in cases.values() for c in each))
        if not cases[self.good]:  # an import is timed beside a case
            cases = {cell: list(state.question.cases[:1]) for cell in cases}
        is_start_up = metric in ("first", "cold")
        new = {cell: each for cell, each in cases.items() if (cell, each[0]) not in self._begun}
        self._begun |= {(cell, each[0]) for cell, each in new.items()}
        if new and is_start_up:
            state.take([state.round({self.good: cases[self.good]} | new, "start", False, False)])
        state.measure(needs, alone=is_start_up)

    def check(self, wanted: Mapping[Cell, Sequence[str]]) -> None:
        """Whether they work, and return what the good cell does."""
        cases = dict.fromkeys(case for each in wanted.values() for case in each)
        self._state.check({self.good: list(cases), **wanted})

    def outcome(self, cell: Cell, case: str, metric: Metric) -> Outcome:
        state = self._state
        column, row = state.columns.index[case, metric], state.evidence.against_reference(cell)
        is_open = state.may_ask(cell)[column] and state.evidence[self.good].may_run[column]
        figures = (float(each[column]) for each in (row.mean, row.margin, row.guess, row.threshold))
        mean, margin, guess, threshold = figures
        rounds = int(row.count[column])
        is_quick = rounds < FEWEST_ROUNDS or 2 * state.evidence[cell].seconds < _PATIENCE_SECONDS
        is_open = is_open and is_quick and rounds < MOST_ROUNDS
        return Outcome(mean, margin, guess, threshold, rounds, bool(is_open))

    def level(self, case: str, metric: Metric) -> float:
        """The good cell's figure."""
        column = self._state.columns.index[case, metric]
        return math.exp(self._state.evidence[self.good].levels()[column])

    def failure(self, cell: Cell, case: str) -> str:
        """Its status and the detail, or nothing if the case has not failed there."""
        record = self._state.evidence[cell]
        if record.void:
            return f"{record.void.status}: {record.void.detail}"
        problem = record.problems.get(case)
        is_failing = problem and (record.fails(case) or case not in record.passed)
        return f"{problem.status}: {problem.detail}" if problem and is_failing else ""
