"""Carries out one sample's spec. A case that fails costs that case alone."""

import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from wheelbisect.measure.returned_values import keep_values
from wheelbisect.measure.specs import SampleSpec
from wheelbisect.measure.workers.fork_server import ForkServerPool
from wheelbisect.measure.workers.outcomes import Outcomes, cpu_fallback, keep_log
from wheelbisect.measure.workers.proof import (
    Proof,
    check_proof,
    child_events,
    child_variables,
    trace_variables,
    traced_work,
)
from wheelbisect.measure.workers.recordings import Part, Recording, read_recordings
from wheelbisect.measure.workers.transcript import Event, Transcript
from wheelbisect.measure.workers.variables import jit_bytes
from wheelbisect.model import Case, CaseResult, Sample
from wheelbisect.redact import redact

_ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "WHEELBISECT_CPU_REFERENCE": "1"}


@dataclass
class _Taken:
    results: dict[str, CaseResult] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    worked: set[str] = field(default_factory=set)
    unproven: list[str] = field(default_factory=list)
    recordings: dict[Part, Recording] = field(default_factory=dict)
    import_seconds: float | None = None


class SampleRunner:
    def __init__(self, spec: SampleSpec, servers: ForkServerPool, has_gpu: bool) -> None:
        self._spec, self._servers = spec, servers
        self._built_cell, self._settings = spec.built, spec.built.settings
        self._on_gpu = has_gpu and not spec.cpu_reference
        self._taken = _Taken()

    def sample(self) -> Sample:
        started, cell = time.monotonic(), self._built_cell.cell
        taken, proof = self._take()
        if proof.problem:
            return Sample(cell, "wrong-library", detail=redact(proof.problem))
        return Sample(
            cell,
            "ok",
            {case.name: taken.results[case.name] for case in self._spec.cases},
            used=sorted({*proof.used, *taken.worked, *self._built_cell.modules}),
            loaded=proof.loaded,
            unimported=[] if taken.unproven else proof.unimported,
            unproven=taken.unproven,
            import_seconds=taken.import_seconds,
            seconds=round(time.monotonic() - started, 4),
            own_seconds=round(sum(event.values.get("own", 0) for event in taken.events), 4),
        )

    def hold(self) -> dict[str, tuple[float, float]]:
        """When each case that may leave the GPU idle was running."""
        events = self._take()[0].events
        return {e.case: (e.values["start"], e.values["end"]) for e in events if "end" in e.values}

    def profile(self) -> dict[Part, Recording] | str:
        """The one case's recordings, or why there are none."""
        taken, proof = self._take()
        (result,) = taken.results.values()
        if result.status != "ok":
            return f"under the profiler it ended as {result.status}: {result.detail}"
        if proof.problem:
            return redact(proof.problem)
        return taken.recordings or "no Python process of the job ran its exit handlers"

    def _take(self) -> tuple[_Taken, Proof]:
        taken, spec, built = self._taken, self._spec, self._built_cell
        for group in _groups(spec):
            with TemporaryDirectory(dir=self._settings.folder) as name:
                scratch = Path(name)
                self._run(group, scratch, restarted=False)
                while remaining := [case for case in group if case.name not in taken.results]:
                    self._run(remaining, scratch, restarted=True)
                taken.worked |= traced_work(built.versions, scratch)
                taken.recordings = read_recordings(scratch)
                if not spec.jit_folder and "first" in taken.recordings:
                    taken.recordings["first"].compiled_bytes = jit_bytes(scratch)
        return taken, check_proof(taken.events, built.environment, built.versions, built.modules)

    def _run(self, cases: Sequence[Case], scratch: Path, restarted: bool) -> None:
        spec, taken = self._spec, self._taken
        is_whole = any(case.command for case in cases)
        limit = spec.limit or self._settings.timeout
        startup = spec.startup if spec.task == "time" else None
        jit_folder = spec.jit_folder or scratch
        if is_whole and self._settings.figure_rule and startup == "cold":
            # A job's own figure need not include its start-up, so it has no cold one.
            startup, jit_folder = "first", spec.built.warm_jit_folder
        variables = _ON_THE_CPU if spec.cpu_reference else {}
        variables = variables | (trace_variables(scratch) if spec.task == "trace" else {})
        preloads = not is_whole and not variables
        with self._servers.lend(spec, jit_folder, variables, preloads) as (server, fork):
            if server.imported and not server.samples and spec.is_primed and not restarted:
                taken.import_seconds = server.imported.values["seconds"]
            transcript = server.run(self._request(cases, scratch), fork, limit)
        children = list(child_events(scratch))
        taken.events += [*transcript.events, *children]
        if cases:
            outcomes = Outcomes(startup, limit, self._built_cell.caveat, self._settings.figure_rule)
            results = outcomes.read(transcript, cases, restarted)
            self._record(results, cases, transcript, children, scratch)

    def _record(
        self,
        results: dict[str, CaseResult],
        cases: Sequence[Case],
        transcript: Transcript,
        children: Sequence[Event],
        scratch: Path,
    ) -> None:
        used_gpu = any(event.on_gpu for event in [*transcript.events, *children])
        if self._on_gpu and not used_gpu and (fallback := cpu_fallback(transcript.text)):
            results = {name: CaseResult("unsupported", detail=redact(fallback)) for name in results}
        passed = {name for name, result in results.items() if result.status == "ok"}
        files = {
            case.name: scratch / f"value-{number}"
            for number, case in enumerate(cases)
            if case.name in passed and not case.command and self._compares
        }
        for name, value in keep_values(files, self._settings.values_folder).items():
            results[name].value = value
        if cases[0].command and not self._shows_environment(cases[0], children):
            self._taken.unproven.append(cases[0].name)
        keep_log(self._settings.run_folder, self._built_cell.cell, transcript, results)
        self._taken.results |= results

    @property
    def _compares(self) -> bool:
        is_sample = self._spec.task in ("time", "trace") and not self._spec.cpu_reference
        return self._settings.compares and is_sample

    def _request(self, cases: Sequence[Case], scratch: Path) -> dict[str, object]:
        device, task = "cuda" if self._on_gpu else "cpu", self._spec.task
        listed = [
            {
                "name": case.name,
                "command": case.command,
                "path": str(case.workload.path),
                "function": case.function,
                "arguments": case.arguments | ({"device": device} if case.takes_device else {}),
                "value_file": str(scratch / f"value-{number}") if self._compares else None,
            }
            for number, case in enumerate(cases)
        ]
        modules = [module for each in self._built_cell.modules.values() for module in each]
        children = child_variables(scratch, modules)
        if task == "profile" and cases[0].command:
            children["WHEELBISECT_PROFILE"] = device
        return {
            "cases": listed,
            "modules": modules,
            "task": task,
            "child_variables": children,
            "on_gpu": self._on_gpu,
            "scratch": str(scratch),
        }

    def _shows_environment(self, case: Case, children: Sequence[Event]) -> bool:
        """Whether the job ran the environment's Python, or a library or a program of its axes."""
        environment = self._built_cell.environment
        program = shutil.which(case.command[0], path=environment.python.parent) or ""
        own = Path(program)
        is_program = own.is_relative_to(environment.folder) and not own.name.startswith("python")
        loaded = any(event.files for event in children) and not self._built_cell.modules
        ran_python = any(event.prefix == str(environment.folder) for event in children)
        return is_program or loaded or ran_python


def _groups(spec: SampleSpec) -> Iterator[list[Case]]:
    """The cases that share a worker: all the functions, and each whole process by itself."""
    functions = [case for case in spec.cases if not case.command]
    if functions or spec.times_import:
        yield functions
    yield from ([case] for case in spec.cases if case.command)
