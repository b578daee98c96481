"""Takes one sample in one environment. A case that fails costs that case alone."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from wheelbisect import nvidia
from wheelbisect.envs.environment import Environment
from wheelbisect.envs.loader import library_folders
from wheelbisect.measure import symptoms, tracing
from wheelbisect.measure.children import child_events, child_variables
from wheelbisect.measure.outcomes import Outcomes
from wheelbisect.measure.process import Event, Transcript, run_worker
from wheelbisect.measure.proof import check_proof
from wheelbisect.measure.recordings import Part, Recording, read_recordings
from wheelbisect.measure.values import ValueStore
from wheelbisect.measure.variables import jit_bytes, jit_variables, worker_variables
from wheelbisect.plan.cases import Case
from wheelbisect.plan.plan import Plan
from wheelbisect.redact import redact
from wheelbisect.search.model import CaseResult, Cell, Metric, Sample

_LOGGED_CHARACTERS = 64 * 1024
_ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "WHEELBISECT_CPU_REFERENCE": "1"}


@dataclass(frozen=True)
class Mode:
    jit_folder: Path
    startup: Metric | None  # what the first call counts as; `cold` gets empty JIT caches instead
    task: Literal["time", "trace", "hold", "profile"] = "time"
    cpu_reference: bool = False
    limit: float | None = None  # in place of --timeout


@dataclass
class _Taken:
    results: dict[str, CaseResult] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    worked: set[str] = field(default_factory=set)
    unproven: list[str] = field(default_factory=list)
    recordings: dict[Part, Recording] = field(default_factory=dict)


class Bench:
    def __init__(
        self, plan: Plan, cell: Cell, environment: Environment, folder: Path, store: ValueStore
    ) -> None:
        self._plan, self._cell, self._environment = plan, cell, environment
        self._folder, self._store = folder, store
        recipe = plan.recipe(cell)
        self._caveat, self._wheels = recipe.caveat, recipe.wheels
        versions = {package: wheel.version for package, wheel in recipe.wheels.items()}
        folders = library_folders(environment, versions)
        self._variables = worker_variables(environment, folders, plan.gpu, bool(recipe.caveat))
        self._modules = {
            package: environment.top_level_modules(package)
            for package, _ in cell
            if not nvidia.library_of(package)
        }

    def sample(self, cases: Sequence[Case], mode: Mode) -> Sample:
        taken = self._take(cases, mode)
        proof = check_proof(taken.events, self._environment, self._wheels, self._modules)
        if proof.problem:
            return Sample(self._cell, "wrong-library", detail=redact(proof.problem))
        return Sample(
            self._cell,
            "ok",
            {case.name: taken.results[case.name] for case in cases},
            used=sorted({*proof.used, *taken.worked, *self._modules}),
            loaded=proof.loaded,
            unimported=[] if taken.unproven else proof.unimported,
            unproven=taken.unproven,
        )

    def hold(self, cases: Sequence[Case], jit_folder: Path) -> dict[str, tuple[float, float]]:
        """Runs the cases untimed. Returns when each one that may leave the GPU idle was running."""
        events = self._take(cases, Mode(jit_folder, None, "hold")).events
        return {e.case: (e.values["start"], e.values["end"]) for e in events if "end" in e.values}

    def profile(self, case: Case, jit_folder: Path, cold: bool) -> dict[Part, Recording] | str:
        """Runs the case alone and untimed. Returns its recordings, or why there are none."""
        taken = self._take([case], Mode(jit_folder, "cold" if cold else "first", "profile"))
        result = taken.results[case.name]
        if result.status != "ok":
            return f"under the profiler it ended as {result.status}: {result.detail}"
        proof = check_proof(taken.events, self._environment, self._wheels, self._modules)
        if proof.problem:
            return redact(proof.problem)
        return taken.recordings or "no Python process of the job ran its exit handlers"

    def _take(self, cases: Sequence[Case], mode: Mode) -> _Taken:
        taken = _Taken()
        for group in _groups(cases):
            with TemporaryDirectory(dir=self._folder) as scratch:
                while remaining := [case for case in group if case.name not in taken.results]:
                    self._run(remaining, mode, Path(scratch), len(remaining) < len(group), taken)
                taken.worked |= tracing.worked(self._wheels, Path(scratch))
                taken.recordings = read_recordings(Path(scratch))
                if mode.startup == "cold" and "first" in taken.recordings:
                    taken.recordings["first"].compiled_bytes = jit_bytes(Path(scratch))
        return taken

    def _run(
        self, cases: Sequence[Case], mode: Mode, scratch: Path, restarted: bool, taken: _Taken
    ) -> None:
        settings = self._plan.settings
        # A job's own figure need not include its start-up, so it has no cold one.
        if cases[0].command and settings.figure_rule and mode.startup == "cold":
            mode = replace(mode, startup="first")
        variables = self._variables | (_ON_THE_CPU if mode.cpu_reference else {})
        variables |= jit_variables(scratch if mode.startup == "cold" else mode.jit_folder)
        variables |= tracing.trace_variables(scratch) if mode.task == "trace" else {}
        request = scratch / "request.json"
        request.write_text(self._request(cases, mode, scratch))
        limit = mode.limit or settings.timeout
        transcript = run_worker(self._environment.python, request, variables, limit)
        children = list(child_events(scratch))
        taken.events += [*transcript.events, *children]
        startup = mode.startup if mode.task == "time" else None
        outcomes = Outcomes(startup, limit, self._caveat, settings.figure_rule)
        results = outcomes.read(transcript, cases, restarted)
        on_gpu = any(event.on_gpu for event in [*transcript.events, *children])
        wanted_gpu = self._plan.gpu and not mode.cpu_reference
        if wanted_gpu and not on_gpu and (fallback := symptoms.fallback(transcript.text)):
            results = dict.fromkeys(results, CaseResult("unsupported", detail=redact(fallback)))
        for number, case in enumerate(cases):
            result = results.get(case.name)
            if result and result.status == "ok" and not case.command and self._compares(mode):
                result.value = self._store.keep(scratch / f"value-{number}")
        if cases[0].command and not self._shows_environment(cases[0], children):
            taken.unproven.append(cases[0].name)
        self._keep_log(transcript, results)
        taken.results |= results

    def _compares(self, mode: Mode) -> bool:
        is_sample = mode.task in ("time", "trace") and not mode.cpu_reference
        return self._plan.settings.compares and is_sample

    def _request(self, cases: Sequence[Case], mode: Mode, scratch: Path) -> str:
        device = {"device": "cuda" if self._plan.gpu and not mode.cpu_reference else "cpu"}
        listed = [
            {
                "name": case.name,
                "command": case.command,
                "path": str(case.workload.path),
                "function": case.function,
                "arguments": case.arguments | (device if case.takes_device else {}),
                "value_file": str(scratch / f"value-{number}") if self._compares(mode) else None,
            }
            for number, case in enumerate(cases)
        ]
        modules = [module for each in self._modules.values() for module in each]
        children = child_variables(scratch, modules, self._variables)
        if mode.task == "profile" and cases[0].command:
            children["WHEELBISECT_PROFILE"] = device["device"]
        return json.dumps(
            {
                "cases": listed,
                "modules": modules,
                "task": mode.task,
                "child_variables": children,
                "on_gpu": device["device"] == "cuda",
                "scratch": str(scratch),
            }
        )

    def _shows_environment(self, case: Case, children: Sequence[Event]) -> bool:
        """Whether the job ran the environment's Python, or a library or a program of its axes."""
        folder = self._environment.folder
        program = Path(shutil.which(case.command[0], path=self._variables["PATH"]) or "")
        is_program = program.is_relative_to(folder) and not program.name.startswith("python")
        loaded = any(event.files for event in children) and not self._modules
        return is_program or loaded or any(event.prefix == str(folder) for event in children)

    def _keep_log(self, transcript: Transcript, results: dict[str, CaseResult]) -> None:
        if failed := [name for name, r in results.items() if r.status not in ("ok", "skipped")]:
            logs = self._folder / "logs"
            logs.mkdir(exist_ok=True)
            name = "-".join(version for _, version in self._cell)
            with (logs / f"{name}.log").open("a", encoding="utf-8") as log:
                log.write(f"--- {failed[0]}\n{redact(transcript.text)[-_LOGGED_CHARACTERS:]}\n")


def _groups(cases: Sequence[Case]) -> Iterator[list[Case]]:
    """The cases that share a worker: all the functions, and each whole process by itself."""
    if functions := [case for case in cases if not case.command]:
        yield functions
    yield from ([case] for case in cases if case.command)
