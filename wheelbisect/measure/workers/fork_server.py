"""Workers that have done their imports and wait, so that a sample need not import torch."""

import json
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

from wheelbisect.measure.job_files import make_view
from wheelbisect.measure.specs import BuiltCell, Imports, SampleSpec
from wheelbisect.measure.workers.process import Event, Printed, WorkerProcess
from wheelbisect.measure.workers.variables import (
    VIEW,
    jit_variables,
    make_jit_folders,
    worker_variables,
)
from wheelbisect.progress import Progress
from wheelbisect.system.gpu import Gpu
from wheelbisect.system.host import available_memory, parallel_width
from wheelbisect.system.processes import start_guarded, stop_guarded

_START = Path(__file__).parents[2] / "worker/start.py"
# Forks share their server's memory layout, so no one layout may stand for a release for long.
MOST_FORKS = 8
_WORTH_KEEPING_SECONDS = 0.5  # quicker imports are done anew for each sample
_MOST_SERVERS = 64
_SPARE_ROUNDS = 4  # whose servers start on cores that would be idle
_MEMORY_SHARE = 0.25
_ENDING_SECONDS = 60.0


class ForkServer:
    """Runs samples in forks of itself, or one in place."""

    def __init__(
        self,
        built: BuiltCell,
        variables: Mapping[str, str],
        check: Callable[[], None],
        watch_log: Path | None,
    ) -> None:
        self.built = built
        self._check = check
        self._scratch = TemporaryDirectory(dir=built.settings.folder)
        self._own = Path(self._scratch.name)
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # An import may read the caches' paths, so those stay, and a link decides where they lead.
        variables = {**variables, **jit_variables(self._own / "jit")}
        with theirs, (self._own / "output").open("wb") as output:
            command = [str(built.environment.python), str(_START), str(theirs.fileno())]
            self._process = start_guarded(command, variables, output, [theirs.fileno()], watch_log)
        self._printed = Printed()  # by the imports
        self.imports: Imports | None = None
        self.imported: Event | None = None
        self.samples = 0
        self.view: Path | None = None  # the working folder of its latest process, if it has its own
        self._is_stopped = False
        self.only_launches = False  # its forks start commands, which share nothing with it

    @property
    def is_alive(self) -> bool:
        return not self._is_stopped and self._process.poll() is None

    def import_ahead(self, imports: Imports) -> None:
        """Has the server do the imports. `imported` stays None if that fails."""
        caches = self.built.warm_jit_folder.with_suffix(".imports")
        self._use_jit_folder(caches)
        paths = list(map(str, imports.paths))
        request = {"paths": paths, "script": imports.script, "cwd": self._view(caches)}
        with Path(os.devnull).open() as nothing:
            process = self._send(request, nothing.fileno())
        with closing(process):
            process.wait(self.built.settings.timeout)
            self.imports = imports
            self.imported = process.exit
            process.read_output()
            self._printed = process.printed

    def start(
        self, request: Mapping[str, object], jit_folder: Path, fork: bool, stdin: int
    ) -> WorkerProcess:
        self.samples += 1
        self._use_jit_folder(jit_folder)
        # --metric has no `cold` figure, so each sample must do all the work that it would cache.
        caches = Path(str(request["scratch"])) if self.built.settings.figures else jit_folder
        return self._send({**request, "fork": fork, "cwd": self._view(caches)}, stdin)

    def reap(self, process: WorkerProcess) -> int:
        """Waits until all that the process started is gone, and returns its exit status."""
        with suppress(subprocess.TimeoutExpired):
            while process.wait(_ENDING_SECONDS):
                pass
            if process.exit:
                return int(process.exit.values["returncode"])
            self._process.wait(_ENDING_SECONDS if process.has_ended else 0)
        stop_guarded(self._process)
        process.printed.both[:0] = (self._own / "output").read_bytes()
        return self._process.returncode

    def stop(self) -> None:
        """Tells the server to end, without waiting. Any thread may call it."""
        self._is_stopped = True
        stop_guarded(self._process, wait=False)

    def close(self) -> None:
        self._control.close()
        stop_guarded(self._process)
        self._scratch.cleanup()

    def _use_jit_folder(self, folder: Path) -> None:
        make_jit_folders(folder)
        (self._own / "jit").unlink(missing_ok=True)
        (self._own / "jit").symlink_to(folder)

    def _view(self, caches: Path) -> str | None:
        """The folder to work in, if what the job caches there must be kept apart."""
        hidden = self.built.settings.hidden
        if not hidden:
            return None
        self.view = make_view(caches / VIEW, hidden)
        return str(self.view)

    def _send(self, request: Mapping[str, object], stdin: int) -> WorkerProcess:
        file = self._own / "request.json"
        file.write_text(json.dumps(request))
        process = WorkerProcess(self._process.pid, self._check, deepcopy(self._printed))
        with suppress(ConnectionError):  # it has died, and its status says how
            socket.send_fds(self._control, [os.fsencode(file)], [stdin, *process.theirs])
        for descriptor in process.theirs:
            os.close(descriptor)
        return process


class ForkServerPool:
    """The fork servers of one device. `devices` of them share this machine's memory and cores."""

    def __init__(
        self, gpu: Gpu | None, progress: Progress, check: Callable[[], None], devices: int = 1
    ) -> None:
        self._gpu = gpu
        self._progress = progress
        self._check = check
        self._memory = available_memory() * _MEMORY_SHARE / devices
        self.width = max(parallel_width() // devices, 1)
        self._lock = threading.RLock()
        self._waiting: list[ForkServer] = []
        self._all: set[ForkServer] = set()
        self._largest = self._slowest = 0.0
        self._compiled: set[BuiltCell] = set()
        self._forked_scripts: dict[Imports, bool] = {}
        self._hazards: dict[Imports, str] = {}

    def prepare(self, specs: Sequence[SampleSpec], independent: bool, alone: bool) -> None:
        """Starts a round's servers side by side, which is allowed since nothing is being timed."""
        wanted = self._wanted(specs, alone)
        is_timed = any(spec.times_import for spec in specs)
        for server in list(self._waiting):
            is_spent = not server.only_launches and (is_timed or (independent and server.samples))
            if is_spent and any(server.built.cell == spec.built.cell for spec in specs):
                self._discard(server)
        lacking = [each for each in wanted if not self._find(*each)]
        if alone and not self._largest:
            return  # one alone shows their size, and whether imports take the GPU's memory
        if lacking and not is_timed and self._slowest >= _WORTH_KEEPING_SECONDS:
            spare = wanted * min(self.width // len(wanted) - 1, _SPARE_ROUNDS)
            lacking += [each for each in spare if self._forks(*each)][: self._room()]
        with ThreadPoolExecutor(self.width) as pool:
            try:
                started = list(pool.map(lambda each: self._start(*each), lacking))
            except BaseException:
                self.stop()
                raise
        self._waiting += [server for server in started if server]

    def _wanted(self, specs: Sequence[SampleSpec], alone: bool) -> list[tuple[BuiltCell, Imports]]:
        """The servers that may start ahead of a round."""
        wanted = []
        for spec in specs:
            for imports in {spec.imports_for(case) for case in spec.cases or [None]}:
                if not imports:
                    continue
                if alone and (spec.times_import or not self._forks(spec.built, imports)):
                    continue
                wanted.append((spec.built, imports))
        return wanted

    def take(
        self,
        built: BuiltCell,
        imports: Imports | None,
        variables: Mapping[str, str],
        watch_log: Path | None,
        is_command: bool,
    ) -> tuple[ForkServer, bool]:
        """A server for one process, and whether to fork it."""
        if imports:
            with self._lock:
                server = self._find(built, imports)
                if server:
                    self._waiting.remove(server)
            if not server:
                server = self._start(built, imports)
            if server:
                return server, self._forks(built, imports)
        if is_command and built.settings.forks and not (variables or watch_log):
            return self._take_launcher(built), True
        return self._spawn(built, variables, watch_log), False

    def _take_launcher(self, built: BuiltCell) -> ForkServer:
        """A server with no imports, which saves each run of a command the start of two Pythons."""
        with self._lock:
            for server in self._waiting:
                if server.only_launches and server.built == built and server.is_alive:
                    self._waiting.remove(server)
                    return server
        server = self._spawn(built, {})
        server.only_launches = True
        return server

    def give_back(self, server: ForkServer) -> None:
        values = server.imported.values if server.imported else {}
        is_slow = values.get("seconds", 0) >= _WORTH_KEEPING_SECONDS
        is_worth = server.only_launches or (is_slow and server.samples < MOST_FORKS)
        with self._lock:
            if is_worth and server.is_alive and self._room():
                self._waiting.append(server)
                return
        self._discard(server)

    def tidy(self) -> None:
        """Ends the servers that may not fork, which could hold the GPU or keep a core busy."""
        for server in list(self._waiting):
            if server.imports in self._hazards:
                self._discard(server)

    def stop(self) -> None:
        """Tells all servers to end. Any thread may call it."""
        for server in list(self._all):
            server.stop()

    def close(self) -> None:
        self.stop()
        for server in list(self._all):
            self._discard(server)

    def _forks(self, built: BuiltCell, imports: Imports) -> bool:
        return built.settings.forks and imports not in self._hazards

    def _room(self) -> int:
        most = min(int(self._memory // max(self._largest, 1)), _MOST_SERVERS)
        return max(most - len(self._waiting), 0)

    def _find(self, built: BuiltCell, imports: Imports) -> ForkServer | None:
        for server in self._waiting:
            if server.built == built and server.imports == imports and server.is_alive:
                return server
        return None

    def _start(self, built: BuiltCell, imports: Imports) -> ForkServer | None:
        """Starts a server with its imports done. None if they fail, as the sample then will."""
        if not self._serves(imports):
            return None
        server = self._spawn(built, {})
        server.import_ahead(imports)
        imported = server.imported
        if imported and imported.values["compiled"] and built not in self._compiled:
            # Compiling leaves another heap behind, in which numpy's calls ran 1.7 times as fast.
            self._compiled.add(built)
            self._discard(server)
            return self._start(built, imports)
        if imported:
            self._largest = max(self._largest, imported.values["memory"], 1)
            self._slowest = imported.values["seconds"]
            hazard = imported.detail
        else:
            self._discard(server)
            # Its other workloads will run in fresh processes, so those of every cell must.
            hazard = "fail in one environment" if len(imports.paths) > 1 else ""
        with self._lock:
            if hazard and self._forks(built, imports):
                self._hazards[imports] = hazard
                self._progress.say(f"Each sample is a fresh process, since the imports {hazard}.")
            # A script runs in a server only where that is both safe and worth it.
            if imports.script and imports not in self._forked_scripts:
                self._forked_scripts[imports] = self._slowest >= _WORTH_KEEPING_SECONDS
        if imported and not self._serves(imports):
            self._discard(server)
            return None
        return server if imported else None

    def _serves(self, imports: Imports) -> bool:
        is_worth = self._forked_scripts.get(imports, True)
        return not imports.script or (is_worth and imports not in self._hazards)

    def _spawn(
        self, built: BuiltCell, variables: Mapping[str, str], watch_log: Path | None = None
    ) -> ForkServer:
        self._check()
        common = worker_variables(built, self._gpu)
        server = ForkServer(built, {**common, **variables}, self._check, watch_log)
        self._all.add(server)
        return server

    def _discard(self, server: ForkServer) -> None:
        with self._lock:
            self._waiting = [each for each in self._waiting if each is not server]
            self._all.discard(server)
        server.close()
