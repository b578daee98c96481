"""From what one worker said, and how it ended, to the result of each case."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass

from wheelbisect.measure import symptoms
from wheelbisect.measure.process import Event, Transcript
from wheelbisect.plan.cases import Case
from wheelbisect.plan.figure import FigureRule
from wheelbisect.redact import redact
from wheelbisect.search.model import FAILURES, CaseResult, Metric

_LAST_WORDS = 4096


@dataclass(frozen=True)
class Outcomes:
    startup: Metric | None  # what a first call counts as
    limit: float
    caveat: str
    figure_rule: FigureRule | None

    def read(
        self, transcript: Transcript, cases: Sequence[Case], restarted: bool
    ) -> dict[str, CaseResult]:
        """The cases that the worker never reached are left out."""
        done = [event for event in transcript.events if event.event == "done"]
        results = {
            case.name: self._result(case, event, transcript, restarted)
            for case, event in zip(cases, done, strict=False)
        }
        finished = len(results) == len(cases)
        if not finished and not any(result.status in FAILURES for result in results.values()):
            # A case that earlier ones left little time starts again, in a process of its own.
            squeezed = (
                transcript.returncode is None and transcript.last_step_seconds < self.limit / 2
            )
            if not (squeezed and results):
                results[cases[len(results)].name] = self._ended(transcript.returncode, transcript)
        last = cases[len(results) - 1]
        results[last.name] = self._excused(results[last.name], transcript)
        if not any(e.event == "start" and e.case == last.name for e in transcript.events):
            # It ended while its file was loading, as each case of that file would.
            kin = [case for case in cases if case.workload == last.workload]
            results = {case.name: results[last.name] for case in kin} | results
        return results

    def _result(
        self, case: Case, event: Event, transcript: Transcript, restarted: bool
    ) -> CaseResult:
        if event.status != "ok":
            hungry = event.status == "crashed" and symptoms.is_out_of_memory(event.detail)
            return CaseResult("out-of-memory" if hungry else event.status, {}, redact(event.detail))
        if case.command:
            return self._whole_process(event.values, transcript)
        if "steady" not in event.values:
            return CaseResult("ok")
        figures: dict[Metric, float] = {"steady": event.values["steady"]}
        # After a restart, the cases that warm shared state for this one have not run.
        if not restarted:
            figures["memory"] = event.values["memory"]
            if self.startup:
                figures[self.startup] = event.values["first"]
        return CaseResult("ok", figures)

    def _whole_process(self, values: dict[str, float], transcript: Transcript) -> CaseResult:
        """The search knows a whole process's warm figure as its `steady`."""
        if values["returncode"]:
            return self._ended(int(values["returncode"]), transcript)
        figure = values["end"] - values["start"]
        if self.figure_rule:
            try:
                figure = self.figure_rule.cost(transcript.text)
            except ValueError as error:
                return CaseResult("crashed", detail=redact(str(error)))
        if not self.startup:
            return CaseResult("ok")
        metric: Metric = "cold" if self.startup == "cold" else "steady"
        return CaseResult("ok", {metric: figure, "memory": values["memory"]})

    def _ended(self, code: int | None, transcript: Transcript) -> CaseResult:
        if code is None:
            return CaseResult("timeout", detail=f"still running at the limit of {self.limit:g} s")
        if code == -signal.SIGKILL:
            return CaseResult("out-of-memory", detail="killed by SIGKILL, as when memory runs out")
        how = f"died of {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        last_words = redact(transcript.text[-_LAST_WORDS:]).strip()
        last_line = last_words.rpartition("\n")[2][:500]
        detail = f"the process {how}{last_line and ': '}{last_line}"
        hungry = symptoms.is_out_of_memory(last_words)
        return CaseResult("out-of-memory" if hungry else "crashed", detail=detail)

    def _excused(self, result: CaseResult, transcript: Transcript) -> CaseResult:
        """A mismatch with the framework is no fault of the release."""
        if result.status == "crashed" and (refusal := symptoms.refusal(transcript.text)):
            return CaseResult("unsupported", detail=redact(refusal))
        if result.status in FAILURES and self.caveat:
            return CaseResult("unsupported", detail=f"{result.detail} ({self.caveat})")
        return result
