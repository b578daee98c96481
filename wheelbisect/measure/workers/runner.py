"""Runs one cell's sample in a round. A case that fails costs that case alone."""

import json
import math
import os
import shutil
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from wheelbisect.config.metric import OtherUnitError, Reading
from wheelbisect.measure.command_output import keep_output
from wheelbisect.measure.coverage import Coverage
from wheelbisect.measure.reported import FigureFile
from wheelbisect.measure.returned_values import keep_value
from wheelbisect.measure.specs import Pace, SampleSpec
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
from wheelbisect.worker import missing
from wheelbisect.worker.libraries import mapped_files

Values = dict[str, float]
Written = dict[str, tuple[Path, int]]  # each file, with where its new bytes begin
_WATCH_LOG, _SERVER_LOG, _MISSING = "watch-log", "server-log", "missing"
_SERVER_TAIL = 2**16
_ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "WHEELBISECT_CPU_REFERENCE": "1"}
_FOR_PLANS = {
    "CUDNN_FRONTEND_LOG_INFO": "10",  # 1 would print tensors too
    "CUDNN_FRONTEND_LOG_FILE": "stdout",
    "TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT": "-1",  # a plan that torch has kept is not logged again
}
_FRONT_END, _LONGEST_PLANS = "[cudnn_frontend]", 2**15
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
    overlapped: bool = False  # it ran at the same time as others, and so has no time
    restarted: bool = False  # so the cases that warm shared state for it have not run
    began_empty: bool = False  # its process's JIT caches
    ended_empty: bool = False
    readings: list[dict[str, Reading]] = field(default_factory=list)  # of each run of a command

    @property
    def is_going(self) -> bool:
        return self.result.status == "ok" and not self.result.cut_off


class SampleRunner:
    """Takes one sample's processes through their steps, and collects what they leave."""

    def __init__(self, spec: SampleSpec, servers: ForkServerPool, has_gpu: bool) -> None:
        self.spec = spec
        self._servers = servers
        self._built = spec.built
        self._settings = spec.built.settings
        self.on_gpu = has_gpu and not spec.cpu_reference
        self._compares = (
            self._settings.compares
            and not spec.cpu_reference
            and spec.task not in ("hold", "profile", "list_cases", "lines")
        )
        self.logs = {case.name: CaseLog() for case in spec.cases}
        self._following: dict[str, str] = {}  # the next function of each case's workload
        for case, later in pairwise(spec.cases):
            if case.workload is later.workload:
                self._following[case.name] = later.function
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
        self._figure_file: FigureFile | None = None
        self.was_hindered = False  # by being watched

    def open(self, case: Case | None) -> None:
        """Sees to it that a process is alive for the case. With none, only imports are done."""
        if not self.process:
            self._start_process(case)
        if case:
            self._in_process.append(case)
            log = self.logs[case.name]
            log.began_empty = self._began_empty
            log.restarted = self._processes > 1

    def set_up(self, case: Case, is_alone: bool) -> None:
        """Loads the case's file and runs its set-up.

        Beside other processes there is a time limit: it may wait for a lock that a stopped one has.
        """
        pace = Pace() if is_alone else self.spec.pace(case)
        path = str(case.workload.path)
        suite = case.workload.suite
        load = {"do": "load", "path": path, "suite": suite}
        is_loaded = len(self._in_process) > 1 and self._in_process[-2].workload is case.workload
        if not is_loaded and self.ask(case, load, pace.load_limit) is None:
            for other in self.spec.cases:  # each case of that file would end the same way
                if other.workload == case.workload and self.logs[other.name].is_going:
                    self.logs[other.name].result = self.logs[case.name].result
            return
        result = self.logs[case.name].result
        result.loading, result.longest = result.longest, 0
        arguments = dict(case.arguments)
        if case.takes_device:
            arguments["device"] = "cuda" if self.on_gpu else "cpu"
        if suite:  # whose fixtures are kept for the case that follows
            arguments = {"is_timed": case.is_timed, "following": self._following.get(case.name, "")}
        step = {"do": "set_up", "path": path, "function": case.function, "arguments": arguments}
        self.ask(case, step, pace.load_limit)

    def first_call(self, case: Case) -> None:
        log = self.logs[case.name]
        log.first = self.time(case, {"do": "first_call", "keep": self._compares}) or {}
        log.result.calls = 1
        log.result.first_seconds = round(log.first.get("seconds", 0), 4)

    def time(self, case: Case, step: Mapping[str, object]) -> Values | None:
        """Takes a timed step. One that is far too slow is cut off, and gives the time it had."""
        limit = self.spec.pace(case).cut_off
        values = self.ask(case, step, limit, cuts=True)
        if values is None and self.logs[case.name].result.cut_off:
            return {"seconds": limit, "delay": 0, "helpers": 0, "calls": 1}
        return values

    def ask(
        self, case: Case, step: Mapping[str, object], limit: float = math.inf, cuts: bool = False
    ) -> Values | None:
        """Takes one step, and returns its values, or None if the case is over."""
        assert self.process
        limit = min(limit, self.time_left(case))
        started = time.monotonic()
        answer = self.process.ask(step, limit)
        return self.note(case, answer, time.monotonic() - started, cuts)

    def time_left(self, case: Case) -> float:
        return (self.spec.limit or self._settings.timeout) - self.logs[case.name].seconds

    def note(self, case: Case, answer: Event | None, seconds: float, cuts: bool) -> Values | None:
        """Records how a step ended. With `cuts`, an unfinished step is cut off, and no failure."""
        assert self.process
        log = self.logs[case.name]
        log.seconds += seconds
        log.result.longest = max(log.result.longest, round(seconds, 4))
        if answer and answer.status == "ok":
            return answer.values
        if answer:
            self._fail(case, outcomes.raised(answer), answer.exit_status, answer)
        elif self.process.has_ended:
            self.process.check()  # if the tool has ended it, that says nothing of the release
            status = self._server.reap(self.process)
            self._fail(case, outcomes.ended(status, self.process.step_text), status)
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
        values = self.ask(case, {"do": "end", "value_file": str(file) if file else None})
        if not values:
            return
        self.logs[case.name].later_memory = values["later_memory"]
        self.footprint = max(self.footprint, values["footprint"])
        if file:
            self.logs[case.name].result.value = keep_value(file, self._settings.values_folder)

    def end_test(self, case: Case) -> None:
        """Ends a test, which its set-up has run. Of thousands, only the last gives the proof."""
        self.logs[case.name].result.calls = 1
        if case.name not in self._following:
            self.ask(case, {"do": "end", "value_file": None})

    def whole_step(self, case: Case, core: int | None) -> dict[str, object]:
        if self._settings.figures:
            self._figure_file = FigureFile(self._settings.figures, self._server.view)
        return {"do": "run", "command": case.command, "core": core, "in_place": self._in_place}

    def end_whole(self, case: Case, values: Values | None) -> None:
        self.logs[case.name].first = values or {}
        self._note_run(case, values)
        self.close()

    def start_server(self, case: Case) -> None:
        self.open(case)
        log_file = str(Path(self._scratch.name, _SERVER_LOG))
        step = {"do": "start_server", "line": case.workload.server, "log_file": log_file}
        self.logs[case.name].first = self._ask_server(case, step, "before it was ready") or {}

    def run_client(self, case: Case) -> None:
        log = self.logs[case.name]
        if not (log.is_going and self.process):
            return
        self.process.forget_output()
        log.seconds = 0  # --timeout is for each run
        values = self._ask_server(case, self.whole_step(case, None), "while its client ran")
        if values:
            log.turns.append(values)
        self._note_run(case, values)

    def _ask_server(self, case: Case, step: Mapping[str, object], when: str) -> Values | None:
        assert self.process
        limit, started = self.time_left(case), time.monotonic()
        answer = self.process.ask(step, limit)
        status = answer.values.get("server_status") if answer else None
        is_late = not (answer or self.process.has_ended) and step["do"] == "start_server"
        if status is None and not is_late:
            return self.note(case, answer, time.monotonic() - started, cuts=False)
        with Path(self._scratch.name, _SERVER_LOG).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _SERVER_TAIL, 0))
            self.process.forget_output()
            self.process.printed.both += file.read()
        if status is None:
            failure = CaseResult(
                "timeout", detail=f"the server took no connection in {limit:.3g} s"
            )
        else:
            failure = outcomes.ended(int(status), self.process.text, f"{when}, the server")
        self._fail(case, failure)
        return None

    def _note_run(self, case: Case, values: Values | None) -> None:
        log = self.logs[case.name]
        log.result.calls = 1
        written = self._figure_file.take() if self._figure_file else ""
        if not (values and self.process):
            return
        self.footprint = max(self.footprint, values["footprint"], values["memory"])
        text, status, figures = self.process.text, int(values["returncode"]), self._settings.figures
        if status != 0:
            self._fail(case, outcomes.ended(status, text), status)
        elif figures and self._figure_file:
            if not self._figure_file.path:
                written = self.process.printed.stdout.decode(errors="replace")
            try:
                log.readings.append(figures.read(text, written))
            except OtherUnitError as error:
                self._fail(case, CaseResult("unsupported", detail=str(error)))
            except ValueError as error:
                self._fail(case, CaseResult("crashed", detail=redact(str(error))))

    def release(self) -> None:
        """Lets its process begin to end, beside the others."""
        if self.process:
            self.process.release()

    def close(self) -> None:
        """Ends its process, and takes in what that left."""
        process = self.process
        if not process:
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
        """Has the guardian end all of its processes, when the round is cut short."""
        if self.process:
            self.process.close_steps()
            self._server.stop()

    def abandon(self) -> None:
        """Waits for what `interrupt` began."""
        process = self.process
        if process:
            self.process = None
            self._server.close()
            self._clean_up(process)

    def _clean_up(self, process: WorkerProcess) -> None:
        process.close()
        os.close(self._stdin)
        self._scratch.cleanup()

    def take_plans(self, process: WorkerProcess) -> str:
        """The end of what cuDNN's front end has logged since it was last asked."""
        if self.spec.task != "plans":
            return ""
        process.read_output()
        log = process.printed.stdout[-_LONGEST_PLANS:].decode(errors="replace")
        process.printed.stdout.clear()
        return log[log.find(_FRONT_END) :].strip() if _FRONT_END in log else ""

    def take_in(self, other: "SampleRunner") -> None:
        """Adds what a further process of this sample did with its share of the calls."""
        self._proofs += other._proofs
        self._worked |= other._worked
        self.footprint = max(self.footprint, other.footprint)
        for name, log in other.logs.items():
            own = self.logs[name]
            if own.is_going and log.is_going:
                own.result.by_call |= log.result.by_call
            elif own.is_going:
                own.result = log.result

    def proof(self) -> Proof:
        built = self._built
        return check_proof(self._proofs, built.environment, built.versions, built.modules)

    def sample(self) -> Sample:
        """The sample, with no figures yet: those depend on the others in the round."""
        proof = self.proof()
        if proof.problem:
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
        self._trace.status, self._trace.detail = log.result.status, log.result.detail
        self._trace.is_cut_off = log.result.cut_off
        self._trace.problem = redact(self.proof().problem)
        return self._trace

    def _start_process(self, case: Case | None) -> None:
        spec = self.spec
        is_whole = bool(case and case.command)
        self._scratch = TemporaryDirectory(dir=self._settings.folder)
        scratch = Path(self._scratch.name)
        variables: dict[str, str] = {}
        if spec.cpu_reference:
            variables |= _ON_THE_CPU
        if spec.task == "trace":
            variables |= trace_variables(scratch)
        if spec.task == "plans":
            variables |= _FOR_PLANS
        watch_log = scratch / _WATCH_LOG if spec.is_watched(case) else None
        imports = spec.imports_for(case)
        self._server, fork = self._servers.take(
            self._built, imports, variables, watch_log, is_whole
        )
        imported = self._server.imported
        self._in_place = is_whole and bool(imported)
        self._processes = 1 if is_whole else self._processes + 1
        if spec.times_import and imported and not is_whole and not self._server.samples:
            self.imported = self.imported or imported.values
        request = self._request(scratch, is_whole, is_watched=bool(watch_log))
        jit_folder = spec.jit_folder or scratch
        self._began_empty = not any(jit_files(jit_folder))
        self._stdin = self._settings.input.open()
        self.process = self._server.start(request, jit_folder, fork, self._stdin)
        self.process.wait(self._settings.timeout, until_hello=True)
        self.process.signal(signal.SIGSTOP)

    def _request(self, scratch: Path, is_whole: bool, is_watched: bool) -> dict[str, object]:
        """What a new worker is told, as `worker/cases.py` reads it."""
        modules = list(chain.from_iterable(self._built.modules.values()))
        children = child_variables(scratch, modules, self._built.variables)
        recording = None
        if tracing := self.spec.tracing:
            recording = {**asdict(tracing), "on_gpu": self.on_gpu}
            if is_whole:
                children["WHEELBISECT_RECORDING"] = json.dumps(recording)
            if tracing.goal == "libraries":
                children |= _FOR_LIBRARY_LOGS
        if self._settings.notes_missing:
            children[missing.VARIABLE] = str(scratch / _MISSING)
        if self.spec.task == "lines":
            children["WHEELBISECT_LINES"] = str(scratch / "lines")
        return {
            "modules": modules,
            "child_variables": children,
            "on_gpu": self.on_gpu,
            "is_watched": is_watched,
            "is_script": self._in_place,
            "recording": recording if self._in_place or not is_whole else None,
            "scratch": str(scratch),
        }

    def _fail(
        self,
        case: Case,
        result: CaseResult,
        exit_status: int | None = None,
        answer: Event | None = None,
    ) -> None:
        """Records a failure, and ends the process unless a suite would go on after it.

        `answer` is the worker's own report of the failure, if it is still alive.
        """
        assert self.process
        if result.status == "skipped":
            self.logs[case.name].result = result
            return
        text = self.process.take_new_text()
        if exit_status == outcomes.UNTESTABLE_STATUS and not case.is_timed:
            result = outcomes.untestable(text)
        else:
            exception = answer.exception if answer else ""
            # One call that fails among hundreds that run is not for want of a newer library.
            caveat = "" if case.calls else self._built.caveat
            result = outcomes.excused(result, text, caveat, exception)
        folder = self._settings.run_folder
        result.last_lines = outcomes.keep_log(folder, self._built.cell, case.name, text)
        self.logs[case.name].result = result
        goes_on = answer and case.runs_once and outcomes.leaves_process_sound(result)
        if not goes_on:
            self.close()

    def _collect(self, process: WorkerProcess, scratch: Path) -> None:
        children = list(child_events(scratch))
        events = [*process.proofs, *children]
        self._proofs += events
        if self._settings.input.was_asked_for(self._stdin):
            self._read_input = True
        watch_log = self._read_watch_log(scratch)
        if self._in_process and (scratch / _MISSING).exists():
            names = (scratch / _MISSING).read_text(errors="replace").split()
            self.logs[self._in_process[0].name].result.missing = sorted(set(names))
        self._worked |= traced_work(self._built.versions, scratch)
        if self.spec.tracing:
            self._trace = read_trace(scratch, self._settings.folder)
        jit_folder = self.spec.jit_folder or scratch
        if not self.spec.jit_folder and "first" in self._trace.parts:
            sizes = [file.stat().st_size for file in jit_files(jit_folder)]
            self._trace.parts["first"].compiled_bytes = sum(sizes)
        is_empty = self._began_empty and not any(jit_files(jit_folder))
        left_gpu = self.on_gpu and not any(event.on_gpu for event in events)
        fallback = outcomes.cpu_fallback(process.text) if left_gpu else ""
        for case in self._in_process:
            log = self.logs[case.name]
            log.ended_empty = is_empty
            log.result.on_gpu = self.on_gpu and not left_gpu
            if self.spec.task == "lines":
                self.coverage = Coverage.read(scratch / "lines", log.seconds, not log.is_going)
            if not case.calls:
                log.result.plans = self.take_plans(process)
            if fallback:
                log.result = CaseResult("unsupported", detail=redact(fallback))
            if case.command and not (self._in_place or self._shows_environment(case, children)):
                self._unproven.append(case.name)
            if case.command and log.first and log.is_going and self._compares:
                written = self._written_files(watch_log) if watch_log else None
                log.result.value = self._keep_output(process, written)
                log.result.writes = any(path.exists() for path, _ in (written or {}).values())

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

    def _keep_output(self, process: WorkerProcess, written: Written | None) -> str:
        settings = self._settings
        versions = {package: str(version) for package, version in self._built.versions.items()}
        process.read_output()
        versions |= dict(self._built.cell)
        if self._figure_file:
            self._figure_file.leave_out(process.printed, written or {})
        patterns = [r.widened for r in settings.figures.rules.values()] if settings.figures else []
        return keep_output(process.printed, written, versions, patterns, settings.values_folder)

    def _written_files(self, watch_log: WatchLog) -> Written:
        """The files that the job wrote outside the cache, named from its working folder."""
        view = self._server.view
        written = {}
        for path, start in watch_log.written.items():
            if view and VIEW in path.parts:
                written[os.path.relpath(path, view)] = path, start
            elif not path.is_relative_to(self._settings.cache_dir):
                written[os.path.relpath(path)] = path, start
        return written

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
