"""From what one worker said, and how it ended, to the result of each case."""

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelbisect.config.metric import FigureRule
from wheelbisect.measure.workers.transcript import Event, Transcript
from wheelbisect.model import FAILURES, Case, CaseResult, Cell, Metric
from wheelbisect.redact import redact
from wheelbisect.system.disk import require_room_after_failure

_LAST_WORDS = 4096

_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|MemoryError|ALLOC_FAILED|RESOURCE_EXHAUSTED", re.I)
_LIBRARY = r"lib(?:cudnn|cublas|nccl)\w*\.so"
# A framework that turns a library down by its version has found no fault in the release.
_REFUSAL = re.compile(
    "|".join(
        [
            r"Outdated \w+ installation found\.?(?:\n[\w ]+: \d+)*",  # JAX
            r"Found \w+ version \d+, but JAX was built against version \d+",
            r"Loaded runtime CuDNN library: \S+ but source was compiled with: [\d.]*\d",  # XLA
            r"cuDNN version incompatibility: .*",  # torch
            r"CUDA driver version is insufficient for CUDA runtime version",
            r"CUDNN_STATUS_(?:SUBLIBRARY_)?VERSION_MISMATCH",
            rf"CuPy failed to load {_LIBRARY}.*",
            rf"Library {_LIBRARY}\S* is not found or cannot be loaded",  # CTranslate2
            r"Requested \w+ compute type, but the target device or backend do not support.*",
            rf"Could not load library {_LIBRARY}\S*",
            # Built for another major, or for a newer minor.
            rf"{_LIBRARY}\S*: cannot open shared object file",
            r"undefined symbol: (?:cudnn|cublas|nccl)\w+",
        ]
    )
)
_FALLBACK = re.compile(
    r"CUDA backend failed to initialize.*|Jax plugin configuration error.*"
    r"|a CUDA-enabled jaxlib is not installed|Skipping registering GPU devices"
)

_LOGGED_CHARACTERS = 64 * 1024
_LARGEST_LOG = 16 * 1024 * 1024
_LAST_LINES, _LONGEST_LINE = 12, 200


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
            hungry = event.status == "crashed" and is_out_of_memory(event.detail)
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
        hungry = is_out_of_memory(last_words)
        return CaseResult("out-of-memory" if hungry else "crashed", detail=detail)

    def _excused(self, result: CaseResult, transcript: Transcript) -> CaseResult:
        """A mismatch with the framework is no fault of the release."""
        if result.status == "crashed" and (refusal := version_refusal(transcript.text)):
            return CaseResult("unsupported", detail=redact(refusal))
        if result.status in FAILURES and self.caveat:
            return CaseResult("unsupported", detail=f"{result.detail} ({self.caveat})")
        return result


def is_out_of_memory(text: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(text))


def version_refusal(text: str) -> str:
    found = _REFUSAL.search(text)
    return "; ".join(line.rstrip(".") for line in found[0].splitlines())[:500] if found else ""


def cpu_fallback(text: str) -> str:
    """JAX and TensorFlow go on with a warning, on the CPU, which would look like a slow release."""
    found = _FALLBACK.search(text)
    return f"it fell back to the CPU: {version_refusal(text) or found[0][:500]}" if found else ""


def log_name(versions: Mapping[str, str]) -> str:
    return f"logs/{'-'.join(versions.values())[:200]}.log"


def keep_log(
    folder: Path, cell: Cell, transcript: Transcript, results: Mapping[str, CaseResult]
) -> None:
    failed = {name: r for name, r in results.items() if r.status not in ("ok", "skipped")}
    if not failed:
        return
    text = redact(transcript.text[-2 * _LOGGED_CHARACTERS :])[-_LOGGED_CHARACTERS:]
    require_room_after_failure(folder, text)
    for result in failed.values():
        result.last_lines = [line[:_LONGEST_LINE] for line in text.splitlines()[-_LAST_LINES:]]
    log = folder / log_name(dict(cell))
    log.parent.mkdir(exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        if file.tell() < _LARGEST_LOG:
            file.write(f"--- {next(iter(failed))}\n{text}\n")


def lacks_module(text: str) -> bool:
    return "ModuleNotFoundError" in text
