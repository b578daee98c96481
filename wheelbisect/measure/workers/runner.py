"""One cell's part in a round. A case that fails costs that case alone."""

import json
import math
import os
import shutil
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from wheelbisect.config.metric import OtherUnitError
from wheelbisect.measure.command_output import keep_output
from wheelbisect.measure.coverage import Coverage
from wheelbisect.measure.returned_values import keep_value
from wheelbisect.measure.specs import SampleSpec
from wheelbisect.measure.workers import outcomes
from wheelbisect.measure.workers.fork_server import ForkServer, ForkServerPool
from wheelbisect.measure.workers.process import Event, WorkerProcess
from wheelbisect.measure.workers.proof import (
    Proof,
    check_proof,
    child_events,
    child_variables,
    trace_variables,
    traced_work,
)
from wheelbisect.measure.workers.recordings import Trace, read_trace
from wheelbisect.measure.workers.uses import WatchLog, read_watch_log
from wheelbisect.measure.workers.variables import VIEW, jit_files
from wheelbisect.model import Case, CaseResult, Sample, Uses
from wheelbisect.redact import redact
from wheelbisect.worker.libraries import mapped_files

Values = dict[str, float]
_WATCH_LOG = "watch-log"
_ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "WHEELBISECT_CPU_REFERENCE": "1"}
# Each launch blocks, and XLA makes its calls one by one, and not as a CUDA graph that logs nothing.
_FOR_LIBRARY_LOGS = {
    "CUDA_LAUNCH_BLOCKING": "1",
    "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_enable_command_buffer=".strip(),
}


@dataclass
class CaseLog:
    """What one case did in one process."""

    result: CaseResult = field(default_factory=lambda: CaseResult("ok"))
    first: Values = field(default_factory=dict)  # its first call, or the whole process
    warm: Values = field(default_factory=dict)  # the end of its warm-up
    turns: list[Values] = field(default_factory=list)
    later_memory: float = 0
    seconds: float = 0  # for which it was not stopped
    restarted: bool = False  # so the cases that warm shared state for it have not run
    began_empty: bool = False  # its process's JIT caches
    ended_empty: bool = False
    own_figure: float | None = None  # from --metric

    @property
    def is_going(self) -> bool:
        return self.result.status == "ok" and not self.result.cut_off


class SampleRunner:
    def __init__(self, spec: SampleSpec, servers: ForkServerPool, has_gpu: bool) -> None:
        self.spec, self._servers = spec, servers
        self._built, self._settings = spec.built, spec.built.settings
        self._on_gpu = has_gpu and not spec.cpu_reference
        self._compares = self._settings.compares and not spec.cpu_reference
        self._compares &= spec.task not in ("hold", "profile", "list_cases", "lines")
        self.logs = {case.name: CaseLog() for case in spec.cases}
        pairs = (pair for pair in pairwise(spec.cases) if pair[0].workload is pair[1].workload)
        self._following = {case.name: later.function for case, later in pairs}
        self.imported: Values = {}
        self.footprint = 0.0  # on the host
        self._trace = Trace()
        self.coverage = Coverage()
        self.process: WorkerProcess | None = None
        self._server: ForkServer
        self._scratch: TemporaryDirectory[str]
        self._in_process: list[Case] = []
        self._processes = 0
        self._began_empty = self._in_place = False
        self._proofs: list[Event] = []
        self._worked: set[str] = set()
        self._unproven: list[str] = []
        self._stdin = -1
        self._read_input = False
        self._uses: Uses | None = None
        self.was_hindered = False  # by being watched

    def open(self, case: Case | None) -> None:
        """Sees to it that a process is alive for the case. With none, only imports are done."""
        if not self.process:
            self._start_process(case)
        if case:
            self._in_process.append(case)
            log = self.logs[case.name]
            log.began_empty, log.restarted = self._began_empty, self._processes > 1

    def set_up(self, case: Case, in_company: bool) -> None:
        """In company, a set-up that stalls may be waiting for a lock that a stopped copy holds."""
        limit = self.spec.pace(case).cut_off if in_company else math.inf
        path, device = str(case.workload.path), "cuda" if self._on_gpu else "cpu"
        suite = case.workload.suite
        load = {"do": "load", "path": path, "suite": suite}
        is_loaded = any(each.workload is case.workload for each in self._in_process[-2:-1])
        if not is_loaded and self.ask(case, load, limit) is None:
            for other in self.spec.cases:  # each case of that file would end the same way
                if other.workload == case.workload and self.logs[other.name].is_going:
                    self.logs[other.name].result = self.logs[case.name].result
            return
        arguments = case.arguments | ({"device": device} if case.takes_device else {})
        if suite:  # whose fixtures are kept for the case that follows
            arguments = {"is_timed": case.is_timed, "following": self._following.get(case.name, "")}
        step = {"do": "set_up", "path": path, "function": case.function, "arguments": arguments}
        self.ask(case, step, limit)

    def first_call(self, case: Case) -> None:
        log = self.logs[case.name]
        log.first = self.time(case, {"do": "first_call", "keep": self._compares}) or {}
        log.result.calls, log.result.first_seconds = 1, round(log.first.get("seconds", 0), 4)

    def time(self, case: Case, step: Mapping[str, object]) -> Values | None:
        """A step that is already far too slow is cut off, and gives the time that it had."""
        limit = self.spec.pace(case).cut_off
        values = self.ask(case, step, limit, cuts=True)
        if values is None and self.logs[case.name].result.cut_off:
            return {"seconds": limit, "delay": 0, "helpers": 0, "calls": 1}
        return values

    def ask(
        self, case: Case, step: Mapping[str, object], limit: float = math.inf, cuts: bool = False
    ) -> Values | None:
        """None if the case is over."""
        assert self.process
        limit, started = min(limit, self.time_left(case)), time.monotonic()
        answer = self.process.ask(step, limit)
        return self.note(case, answer, time.monotonic() - started, cuts)

    def time_left(self, case: Case) -> float:
        return (self.spec.limit or self._settings.timeout) - self.logs[case.name].seconds

    def note(self, case: Case, answer: Event | None, seconds: float, cuts: bool) -> Values | None:
        assert self.process
        log = self.logs[case.name]
        log.seconds += seconds
        log.result.longest = max(log.result.longest, round(seconds, 4))
        if answer and answer.status == "ok":
            return answer.values
        if answer:
            self._fail(case, outcomes.raised(answer), is_alive=True)
        elif self.process.has_ended:
            self.process.check()  # if the tool has ended it, that says nothing of the release
            self._fail(case, outcomes.ended(self._server.reap(self.process), self.process.text))
        elif cuts and self.time_left(case) > 0:
            with suppress(OSError):  # it can no longer say so itself
                self._proofs.append(Event("proof", files=mapped_files(self.process.pid)))
            log.result.cut_off = True
            self.close()
        else:
            limit = min(log.seconds, self.spec.limit or self._settings.timeout)
            detail = f"still running at the limit of {limit:.3g} s"
            self._fail(case, CaseResult("timeout", detail=detail))
        return None

    def end(self, case: Case) -> None:
        file = Path(self._scratch.name, "value") if self._compares else None
        if values := self.ask(case, {"do": "end", "value_file": file and str(file)}):
            self.logs[case.name].later_memory = values["later_memory"]
            self.footprint = max(self.footprint, values["footprint"])
            if file:
                self.logs[case.name].result.value = keep_value(file, self._settings.values_folder)

    def end_test(self, case: Case) -> None:
        """Its set-up has run all of it. A suite has thousands, so the last gives their proof."""
        self.logs[case.name].result.calls = 1
        if case.name not in self._following:
            self.ask(case, {"do": "end", "value_file": None})

    def whole_step(self, case: Case, core: int | None) -> dict[str, object]:
        return {"do": "run", "command": case.command, "core": core, "in_place": self._in_place}

    def end_whole(self, case: Case, values: Values | None) -> None:
        log = self.logs[case.name]
        log.first, log.result.calls = values or {}, 1
        if values and self.process:
            self.footprint, text = max(self.footprint, values["footprint"]), self.process.text
            if values["returncode"]:
                self._fail(case, outcomes.ended(int(values["returncode"]), text))
            elif rule := self._settings.figure_rule:
                try:
                    read = rule.read(text)
                except OtherUnitError as error:
                    self._fail(case, CaseResult("unsupported", detail=str(error)))
                except ValueError as error:
                    self._fail(case, CaseResult("crashed", detail=redact(str(error))))
                else:
                    log.own_figure, log.result.unit = read.cost, read.unit
                    log.result.matched = read.line
        self.close()

    def release(self) -> None:
        """Lets its process begin to end, beside the others."""
        if self.process:
            self.process.release()

    def close(self) -> None:
        """Ends its process, and takes in what that left."""
        if not (process := self.process):
            return
        process.end()
        self.process = None
        try:
            self._server.reap(process)
            self._collect(process, Path(self._scratch.name))
        finally:
            self._in_process = []
            self._servers.give_back(self._server)
            self._clean_up(process)

    def interrupt(self) -> None:
        """The round was cut short. Its guardian asks all of its processes to end."""
        if self.process:
            self.process.close_steps()
            self._server.stop()

    def abandon(self) -> None:
        """Waits for what `interrupt` began."""
        if process := self.process:
            self.process = None
            self._server.close()
            self._clean_up(process)

    def _clean_up(self, process: WorkerProcess) -> None:
        process.close()
        os.close(self._stdin)
        self._scratch.cleanup()

    def proof(self) -> Proof:
        built = self._built
        return check_proof(self._proofs, built.environment, built.versions, built.modules)

    def sample(self) -> Sample:
        """With no figures yet, which depend on the others in the round."""
        if (proof := self.proof()).problem:
            return Sample(self._built.cell, "wrong-library", detail=redact(proof.problem))
        return Sample(
            self._built.cell,
            "ok",
            {name: log.result for name, log in self.logs.items()},
            used=sorted({*proof.used, *self._worked, *self._built.modules}),
            loaded=proof.loaded,
            unimported=[] if self._unproven else proof.unimported,
            unproven=self._unproven,
            primes=bool(self.spec.jit_folder),
            uses=self._uses,
            read_input=self._read_input,
        )

    def traced(self) -> Trace:
        (log,) = self.logs.values()
        if log.result.status != "ok":
            self._trace.failure = f"{log.result.status}: {log.result.detail}"
        self._trace.is_cut_off = log.result.cut_off
        self._trace.problem = redact(self.proof().problem)
        return self._trace

    def _start_process(self, case: Case | None) -> None:
        spec, imports = self.spec, self.spec.imports_for(case)
        self._scratch = TemporaryDirectory(dir=self._settings.folder)
        scratch, is_whole = Path(self._scratch.name), bool(case and case.command)
        variables = _ON_THE_CPU if spec.cpu_reference else {}
        variables = variables | (trace_variables(scratch) if spec.task == "trace" else {})
        watch_log = scratch / _WATCH_LOG if spec.is_watched(case) else None
        self._server, fork = self._servers.take(self._built, imports, variables, watch_log)
        imported = self._server.imported
        self._in_place, self._processes = is_whole and bool(imported), self._processes + 1
        if spec.times_import and imported and not is_whole and not self._server.samples:
            self.imported = self.imported or imported.values
        self._processes = 1 if is_whole else self._processes
        modules = [module for each in self._built.modules.values() for module in each]
        children = child_variables(scratch, modules, self._built.variables)
        recording = spec.tracing and {**asdict(spec.tracing), "on_gpu": self._on_gpu}
        if recording and is_whole:
            children["WHEELBISECT_RECORDING"] = json.dumps(recording)
        if spec.tracing and spec.tracing.goal == "libraries":
            children |= _FOR_LIBRARY_LOGS
        if spec.task == "lines":
            children["WHEELBISECT_LINES"] = str(scratch / "lines")
        request = {"modules": modules, "child_variables": children, "on_gpu": self._on_gpu}
        request |= {"is_watched": bool(watch_log), "is_script": self._in_place}
        request |= {"recording": recording if self._in_place or not is_whole else None}
        jit_folder = spec.jit_folder or scratch
        self._began_empty = not any(jit_files(jit_folder))
        request |= {"scratch": str(scratch)}
        self._stdin = self._settings.input.open()
        self.process = self._server.start(request, jit_folder, fork, self._stdin)
        self.process.wait(self._settings.timeout, until_hello=True)
        self.process.signal(signal.SIGSTOP)

    def _fail(self, case: Case, result: CaseResult, is_alive: bool = False) -> None:
        """The process ends too, unless a suite would itself go on after such a failure."""
        assert self.process
        if result.status != "skipped":
            text = self.process.take_new_text()
            result = outcomes.excused(result, text, self._built.caveat)
            result = result if case.is_timed else outcomes.untestable(result)
            folder = self._settings.run_folder
            result.last_lines = outcomes.keep_log(folder, self._built.cell, case.name, text)
        self.logs[case.name].result = result
        goes_on = is_alive and case.runs_once and outcomes.leaves_process_sound(result)
        if result.status != "skipped" and not goes_on:
            self.close()

    def _collect(self, process: WorkerProcess, scratch: Path) -> None:
        children = list(child_events(scratch))
        self._proofs += (events := [*process.proofs, *children])
        self._read_input |= self._settings.input.was_asked_for(self._stdin)
        watch_log = self._read_watch_log(scratch)
        self._worked |= traced_work(self._built.versions, scratch)
        if self.spec.tracing:
            self._trace = read_trace(scratch, self._settings.folder)
        compiled = jit_files(self.spec.jit_folder or scratch)
        if not self.spec.jit_folder and "first" in self._trace.parts:
            compiled = iter(files := list(compiled))
            self._trace.parts["first"].compiled_bytes = sum(file.stat().st_size for file in files)
        is_empty = self._began_empty and not any(compiled)
        left_gpu = self._on_gpu and not any(event.on_gpu for event in events)
        fallback = outcomes.cpu_fallback(process.text) if left_gpu else ""
        for case in self._in_process:
            log = self.logs[case.name]
            log.ended_empty, log.result.on_gpu = is_empty, self._on_gpu and not left_gpu
            if self.spec.task == "lines":
                self.coverage = Coverage.read(scratch / "lines", log.seconds, not log.is_going)
            if fallback:
                log.result = CaseResult("unsupported", detail=redact(fallback))
            if case.command and not (self._in_place or self._shows_environment(case, children)):
                self._unproven.append(case.name)
            if case.command and log.first and log.is_going and self._compares:
                log.result.value = self._keep_output(process, watch_log)

    def _read_watch_log(self, scratch: Path) -> WatchLog | None:
        if not self.spec.is_watched(next(iter(self._in_process), None)):
            return None
        log = read_watch_log(scratch / _WATCH_LOG)
        found = log.summarise(self._settings.cache_dir, set(self._settings.job_folders))
        self._uses = self._uses or Uses()
        self._uses.sources += found.sources
        self._uses.created += found.created
        self._uses.needs += found.needs
        self._uses.is_unknown |= log.is_empty
        self.was_hindered |= log.is_hindered
        return None if log.is_empty else log

    def _keep_output(self, process: WorkerProcess, watch_log: WatchLog | None) -> str:
        settings, here = self._settings, self._server.view or Path.cwd()
        written = None
        if watch_log:
            written = {}
            for path, start in watch_log.written.items():
                is_in_view = bool(self._server.view) and VIEW in path.parts
                if is_in_view or not path.is_relative_to(settings.cache_dir):
                    name = os.path.relpath(path, here if is_in_view else Path.cwd())
                    written[name] = path, start
        versions = {package: str(version) for package, version in self._built.versions.items()}
        figure = settings.figure_rule.widened if settings.figure_rule else None
        process.read_output()
        versions |= dict(self._built.cell)
        return keep_output(process.printed, written, versions, figure, settings.values_folder)

    def _shows_environment(self, case: Case, children: list[Event]) -> bool:
        """Whether the job ran the environment's Python, or a library or a program of its axes."""
        environment = self._built.environment
        own = Path(shutil.which(case.command[0], path=environment.python.parent) or "")
        is_program = own.is_relative_to(environment.folder) and not own.name.startswith("python")
        loaded = any(event.files for event in children) and not self._built.modules
        if all(axis.startswith("$") for axis, _ in self._built.cell):  # which reach any program
            return True
        ran_python = any(event.prefix == str(environment.folder) for event in children)
        return is_program or loaded or ran_python
