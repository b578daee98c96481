"""Compares a few cells with a good one, by the same rounds and statistics as the search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.model import IMPORT, Case, CaseResult, Cell, Metric, Question, Round
from wheelbisect.policy import Policy
from wheelbisect.progress import Progress
from wheelbisect.result import ratio_interval, rounded
from wheelbisect.search import requests
from wheelbisect.search.call_log import fate_of
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.search import take_and_isolate

_STAGE = "Running both sides"


@dataclass(frozen=True)
class Outcome:
    """Against the good cell, in logs."""

    mean: float
    margin: float
    interval: tuple[float, float] | None  # as ratios, for the report
    error: float
    threshold: float
    rounds: int
    is_worse: bool  # by the search's own test
    is_open: bool  # whether another round may be taken

    @property
    def ratio(self) -> float | None:
        return rounded(math.exp(self.mean)) if self.rounds else None

    @property
    def looks_worse(self) -> bool:
        return self.mean + self.error > self.threshold


class Trial:
    def __init__(
        self,
        sampler: ProcessSampler,
        cases: Sequence[Case],
        good: Cell,
        policy: Policy,
        serial: bool,
        progress: Progress,
    ) -> None:
        question = Question(
            axes={axis: [value] for axis, value in good},
            cases=[case.name for case in cases],
            serial=serial,
            times_import=True,
            commands=frozenset(case.name for case in cases if case.command),
            reported_by={case.name: case.reported_by for case in cases if case.reported_by},
            served=frozenset(case.name for case in cases if case.workload.server),
            untimed=frozenset(case.name for case in cases if not case.is_timed),
            calls={case.name: case.calls for case in cases if case.calls},
        )
        self.good, self.policy, self._progress = good, policy, progress
        self._evidence = Evidence(question, policy, sampler)
        self._begun: set[tuple[Cell, str]] = set()

    def measure(self, wanted: Mapping[Cell, Sequence[str]], metric: Metric) -> None:
        """One round. A cell's first fills its caches, and need not be taken alone."""
        evidence, columns = self._evidence, self._evidence.columns
        cases = {cell: [case for case in each if case != IMPORT] for cell, each in wanted.items()}
        cases[self.good] = list(dict.fromkeys(case for each in cases.values() for case in each))
        if not cases[self.good]:  # an import is timed beside a case
            cases = {cell: list(evidence.question.cases[:1]) for cell in cases}
        is_start_up = metric in ("first", "cold")
        new = {cell: each for cell, each in cases.items() if (cell, each[0]) not in self._begun}
        self._begun |= {(cell, each[0]) for cell, each in new.items()}
        if new and is_start_up:
            round = requests.make_round(evidence, {self.good: cases[self.good]} | new, "start")
            self._take(requests.Request(_STAGE, [round]))
        needs = {}
        for cell, each in wanted.items():
            needs[cell] = (
                columns.mask([columns.index[case, metric] for case in each]) & columns.timed
            )
        self._take(requests.time(_STAGE, needs, evidence, alone=is_start_up))

    def check(self, wanted: Mapping[Cell, Sequence[str]]) -> None:
        """Whether they work, and return what the good cell does."""
        cases = [case for each in wanted.values() for case in each]
        if self._evidence.question.calls.keys() >= {*cases}:  # which only a timed round keeps
            self.measure(wanted, "steady")
            return
        self._take(requests.check(_STAGE, {self.good: cases, **wanted}, self._evidence))

    def outcome(self, cell: Cell, case: str, metric: Metric) -> Outcome:
        evidence, policy = self._evidence, self.policy
        column, found = evidence.columns.index[case, metric], evidence.against_reference(cell)
        rounds, mean = int(found.count[column]), float(found.mean[column])
        shown = float(found.shown_margin[column])
        is_early = rounds < policy.fewest_rounds
        has_time = is_early or 2 * evidence[cell].seconds < policy.trial_seconds
        may_run = evidence.may_ask(cell)[column] and evidence.home.may_run[column]
        return Outcome(
            mean=mean,
            margin=float(found.margin[column]),
            interval=ratio_interval(mean - shown, mean + shown),
            error=float(found.error[column]),
            threshold=float(found.threshold[column]),
            rounds=rounds,
            is_worse=bool(not is_early and mean > 0 and found.differs[column]),
            is_open=bool(may_run and has_time and rounds < policy.trial_rounds),
        )

    def level(self, case: str, metric: Metric) -> float:
        """The good cell's figure."""
        return math.exp(self._evidence.home.levels()[self._evidence.columns.index[case, metric]])

    def failure(self, cell: Cell, case: str) -> CaseResult | None:
        """Why the case does not work there, if it does not."""
        record = self._evidence[cell]
        if record.void:
            return CaseResult("unsupported", detail=record.void.detail)
        return self._failed_call(cell, case) if record.works(case) else record.problems.get(case)

    def plans(self, cell: Cell, case: str) -> str:
        """What cuDNN's front end logs of the case, or of its calls."""
        ((sample,),) = self._evidence.sampler.take([Round({cell: [case]}, "plans", alone=True)])
        result = sample.cases.get(case, CaseResult("unsupported"))
        return result.plans or "\n".join(each.plans for each in result.by_call.values())

    def _failed_call(self, cell: Cell, case: str) -> CaseResult | None:
        """One that ends worse than in the good cell."""
        log = self._evidence.calls
        for column, own in log.results[cell].items():
            good = log.results[self.good].get(column)
            if log.keys[column][0] == case and good and fate_of(own.status) > fate_of(good.status):
                return CaseResult(own.status, detail=own.detail)
        return None

    def _take(self, request: requests.Request | None) -> None:
        take_and_isolate(request, self._evidence, self._progress)
