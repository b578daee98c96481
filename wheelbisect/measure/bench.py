"""Takes one sample in one environment. A case that fails costs that case alone."""

import json
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from wheelbisect import nvidia
from wheelbisect.envs.environment import Environment
from wheelbisect.envs.loader import library_folders
from wheelbisect.measure import tracing
from wheelbisect.measure.process import Event, Transcript, run_worker
from wheelbisect.measure.proof import check_proof
from wheelbisect.measure.variables import jit_variables, worker_variables
from wheelbisect.plan.cases import Case
from wheelbisect.plan.plan import Plan
from wheelbisect.redact import redact
from wheelbisect.search.model import FAILURES, CaseResult, Cell, Metric, Sample


@dataclass(frozen=True)
class Mode:
    jit_folder: Path | None  # None for empty JIT caches
    startup: Metric | None  # what the first call counts as
    traced: bool


class Bench:
    def __init__(self, plan: Plan, cell: Cell, environment: Environment, folder: Path) -> None:
        self._plan, self._cell, self._environment, self._folder = plan, cell, environment, folder
        recipe = plan.recipe(cell)
        self._caveat = recipe.caveat
        self._versions = {package: wheel.version for package, wheel in recipe.wheels.items()}
        folders = library_folders(environment, self._versions)
        self._variables = worker_variables(environment, folders, plan.gpu, bool(recipe.caveat))
        self._plain_axes = [package for package, _ in cell if not nvidia.library_of(package)]
        self._modules = [m for p in self._plain_axes for m in environment.top_level_modules(p)]

    def sample(self, cases: Sequence[Case], mode: Mode) -> Sample:
        results: dict[str, CaseResult] = {}
        events: list[Event] = []
        with TemporaryDirectory(dir=self._folder) as name:
            scratch = Path(name)
            variables = self._variables | jit_variables(mode.jit_folder or scratch)
            variables |= tracing.trace_variables(scratch) if mode.traced else {}
            while remaining := [case for case in cases if case.name not in results]:
                request = scratch / "request.json"
                request.write_text(self._request(remaining, timed=not mode.traced))
                limit = self._plan.settings.timeout
                transcript = run_worker(self._environment.python, request, variables, limit)
                events += transcript.events
                results |= self._results(transcript, remaining, mode, restarted=bool(results))
            worked = tracing.worked(self._versions, scratch)
        proof = check_proof(events, self._environment, self._versions)
        if proof.problem:
            return Sample(self._cell, "wrong-library", detail=redact(proof.problem))
        used = sorted({*proof.used, *worked, *self._plain_axes})
        return Sample(self._cell, "ok", results, used=used, loaded=proof.loaded)

    def _request(self, cases: Sequence[Case], timed: bool) -> str:
        device = {"device": "cuda" if self._plan.gpu else "cpu"}
        listed = [
            {
                "name": case.name,
                "path": str(case.workload.path),
                "function": case.function,
                "arguments": case.arguments | (device if case.takes_device else {}),
            }
            for case in cases
        ]
        return json.dumps({"cases": listed, "modules": self._modules, "timed": timed})

    def _results(
        self, transcript: Transcript, cases: Sequence[Case], mode: Mode, restarted: bool
    ) -> dict[str, CaseResult]:
        results = {
            event.case: CaseResult(
                event.status, _figures(event.values, mode, restarted), redact(event.detail)
            )
            for event in transcript.events
            if event.event == "done"
        }
        finished = len(results) == len(cases)
        if not finished and not any(result.status in FAILURES for result in results.values()):
            limit = self._plan.settings.timeout
            # A case that earlier ones left little time starts again, in a process of its own.
            squeezed = transcript.returncode is None and transcript.last_step_seconds < limit / 2
            if not (squeezed and results):
                results[cases[len(results)].name] = _sudden_end(transcript, limit)
        last = cases[len(results) - 1]
        if results[last.name].status in FAILURES:
            self._keep_log(transcript, last)
            if self._caveat:  # a mismatch with torch is no fault of the release
                detail = f"{results[last.name].detail} ({self._caveat})"
                results[last.name] = CaseResult("unsupported", detail=detail)
        if not any(e.event == "start" and e.case == last.name for e in transcript.events):
            # It ended while its file was loading, as each case of that file would.
            kin = [case for case in cases if case.workload == last.workload]
            results = {case.name: results[last.name] for case in kin} | results
        return results

    def _keep_log(self, transcript: Transcript, case: Case) -> None:
        logs = self._folder / "logs"
        logs.mkdir(exist_ok=True)
        name = "-".join(version for _, version in self._cell)
        with (logs / f"{name}.log").open("a", encoding="utf-8") as log:
            log.write(f"--- {case.name}\n{_output(transcript)}\n")


def _figures(values: Mapping[str, float], mode: Mode, restarted: bool) -> dict[Metric, float]:
    if not values:
        return {}
    figures: dict[Metric, float] = {"steady": values["steady"]}
    # After a restart, the cases that warm shared state for this one have not run.
    if not restarted:
        figures["memory"] = values["memory"]
        if mode.startup:
            figures[mode.startup] = values["first"]
    return figures


def _sudden_end(transcript: Transcript, limit: float) -> CaseResult:
    code = transcript.returncode
    if code is None:
        return CaseResult("timeout", detail=f"still running at the limit of {limit:g} s")
    if code == -signal.SIGKILL:
        return CaseResult("out-of-memory", detail="killed by SIGKILL, as when memory runs out")
    how = f"died of {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
    last_line = "".join(_output(transcript).strip().splitlines()[-1:])[:500]
    return CaseResult("crashed", detail=f"the process {how}{last_line and ': '}{last_line}")


def _output(transcript: Transcript) -> str:
    return redact(transcript.output.decode(errors="replace"))
