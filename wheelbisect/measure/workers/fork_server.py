"""Workers that have done their imports and wait, so that a sample need not import torch."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from wheelbisect.measure.specs import BuiltCell, SampleSpec
from wheelbisect.measure.workers.transcript import Event, Transcript, follow
from wheelbisect.measure.workers.variables import jit_variables, make_jit_folders, worker_variables
from wheelbisect.model import Cell
from wheelbisect.progress import Progress
from wheelbisect.system.gpu import Gpu
from wheelbisect.system.host import available_memory, parallel_width
from wheelbisect.system.processes import start_guarded, stop_guarded

_START = Path(__file__).parents[2] / "worker/start.py"

# Forks share their parent's memory layout, so no one layout may stand for a release for long.
MOST_FORKS = 8
_MOST_SERVERS = 64
_MEMORY_SHARE = 0.25


class ForkServer:
    """Runs samples in forks of itself, or one in place."""

    def __init__(self, python: Path, variables: Mapping[str, str], folder: Path) -> None:
        self._scratch = TemporaryDirectory(dir=folder)
        self._own = Path(self._scratch.name)
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # An import may read the caches' paths, so those stay, and a link decides where they lead.
        variables = {**variables, **jit_variables(self._own / "jit")}
        with theirs, (self._own / "output").open("wb") as output:
            command = [str(python), str(_START), str(theirs.fileno())]
            self._process = start_guarded(command, variables, output, [theirs.fileno()])
        self._import_output = b""
        self.imported: Event | None = None
        self.samples = 0

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def pid(self) -> int:
        """Its guardian's."""
        return self._process.pid

    def use_jit_folder(self, folder: Path) -> None:
        make_jit_folders(folder)
        (self._own / "jit").unlink(missing_ok=True)
        (self._own / "jit").symlink_to(folder)

    def import_ahead(self, paths: Sequence[Path], limit: float) -> None:
        """`imported` stays None if that fails."""
        if not (self._own / "jit").exists():
            self.use_jit_folder(self._own / "import-jit")
        transcript = self._ask({"task": "import", "paths": list(map(str, paths))}, limit)
        self._import_output = bytes(transcript.output)
        self.imported = next((each for each in transcript.events if each.event == "exit"), None)

    def run(self, request: Mapping[str, object], fork: bool, limit: float) -> Transcript:
        self.samples += 1
        transcript = self._ask({**request, "fork": fork}, limit)
        transcript.output[:0] = self._import_output
        return transcript

    def stop(self) -> None:
        """From any thread."""
        stop_guarded(self._process, wait=False)

    def close(self) -> None:
        self._control.close()
        stop_guarded(self._process)
        self._scratch.cleanup()

    def _ask(self, request: Mapping[str, object], limit: float) -> Transcript:
        deadline, file = time.monotonic() + limit, self._own / "request.json"
        file.write_text(json.dumps(request))
        (output, events), theirs = zip(os.pipe(), os.pipe(), strict=True)
        try:
            with suppress(ConnectionError):  # it has died, and its status says how
                socket.send_fds(self._control, [os.fsencode(file)], theirs)
            for descriptor in theirs:
                os.close(descriptor)
            transcript = follow(output, events, deadline)
        finally:
            os.close(output)
            os.close(events)
        if transcript.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                transcript.returncode = self._process.wait(max(0, deadline - time.monotonic()))
            stop_guarded(self._process)
            transcript.output[:0] = (self._own / "output").read_bytes()
        return transcript


class ForkServerPool:
    """The fork servers that wait on one device."""

    def __init__(self, gpu: Gpu | None, progress: Progress, devices: int = 1) -> None:
        """`devices` share this machine's memory and cores."""
        self._gpu, self._progress = gpu, progress
        self._memory = available_memory() * _MEMORY_SHARE / devices
        self._width = max(parallel_width() // devices, 1)
        self._waiting: list[tuple[Cell, ForkServer]] = []
        self._all: set[ForkServer] = set()
        self._largest = 0.0
        self._hazard = ""
        self._stopped = False
        self.busy: tuple[ForkServer, bool] | None = (
            None  # the one that runs a sample, and if it forked
        )

    def prepare(self, specs: Sequence[SampleSpec], independent: bool) -> None:
        """Starts a block's servers side by side, which is allowed since nothing is being timed."""
        wanted = {o.built.cell: o.built for o in specs if self._forks(o) and not o.times_import}
        for cell, server in [each for each in self._waiting if not _fit(each[1], independent)]:
            if cell in wanted or not _fit(server, independent=False):
                self._discard(server)
        lacking = [built for cell, built in wanted.items() if not self._find(cell)]
        if lacking and not self._largest:
            # One alone shows their size, and whether imports take the GPU's memory.
            self._keep(lacking[0], self._start(lacking.pop(0)))
        if independent and lacking:
            lacking += [*wanted.values()] * (self._width // len(wanted) - 1)  # for later rounds
        if lacking and self._largest and not self._hazard:
            others = [server for cell, server in self._waiting if cell not in wanted]
            for server in others[: max(len(lacking) - self._room(), 0)]:
                self._discard(server)
            self._start_together(lacking[: self._room()])

    @contextmanager
    def lend(
        self, spec: SampleSpec, jit_folder: Path, variables: Mapping[str, str], preloads: bool
    ) -> Iterator[tuple[ForkServer, bool]]:
        """A server for one process, and whether to fork it."""
        built = spec.built
        server = self._find(built.cell) if preloads and not spec.times_import else None
        if server:
            self._waiting.remove((built.cell, server))
        elif preloads:
            server = self._start(built, jit_folder)
        server = server or self._spawn(built, variables)
        self.busy = server, bool(server.imported) and self._forks(spec)
        try:
            server.use_jit_folder(jit_folder)
            yield self.busy
            # An unprimed server goes, so that the next one shows the import's true time.
            if self.busy[1] and spec.is_primed and _fit(server, False) and self._room():
                self._waiting.append((built.cell, server))
        finally:
            self.busy = None
            if (built.cell, server) not in self._waiting:
                self._discard(server)

    def stop(self) -> None:
        """From any thread."""
        self._stopped = True
        for server in list(self._all):
            server.stop()

    def close(self) -> None:
        self.stop()
        for server in list(self._all):
            self._discard(server)

    def _forks(self, spec: SampleSpec) -> bool:
        return spec.may_fork and spec.built.settings.forks and not self._hazard

    def _room(self) -> int:
        most = min(int(self._memory // max(self._largest, 1)), _MOST_SERVERS)
        return max(most - len(self._waiting), 0)

    def _find(self, cell: Cell) -> ForkServer | None:
        """The least used."""
        own = (server for each, server in self._waiting if each == cell and server.is_alive)
        return min(own, key=lambda server: server.samples, default=None)

    def _start_together(self, cells: Sequence[BuiltCell]) -> None:
        self._progress.status("importing")
        with ThreadPoolExecutor(self._width) as pool:
            try:
                servers = list(pool.map(self._start, cells))
            except BaseException:
                self.stop()
                raise
        for built, server in zip(cells, servers, strict=True):
            self._keep(built, server)

    def _start(self, built: BuiltCell, jit_folder: Path | None = None) -> ForkServer | None:
        """None if the imports fail: the sample then meets that failure by itself."""
        server, settings = self._spawn(built, {}), built.settings
        if jit_folder:
            server.use_jit_folder(jit_folder)
        server.import_ahead(settings.workloads, settings.timeout)
        if server.imported:
            self._largest = max(self._largest, server.imported.values["memory"], 1)
            self._give_up_forking(settings.forks and server.imported.detail)
            return server
        self._discard(server)
        # Its other workloads will run in fresh processes, so those of every cell must.
        self._give_up_forking(settings.forks and len(settings.workloads) > 1 and "fail in one cell")
        return None

    def _give_up_forking(self, hazard: str | bool) -> None:
        if hazard and not self._hazard:
            self._hazard = str(hazard)
            self._progress.say(f"Each sample is a fresh process, since the imports {hazard}.")

    def _keep(self, built: BuiltCell, server: ForkServer | None) -> None:
        self._waiting += [(built.cell, server)] if server else []
        for _, each in list(self._waiting) if self._hazard else ():
            self._discard(each)

    def _spawn(self, built: BuiltCell, variables: Mapping[str, str]) -> ForkServer:
        if self._stopped:
            raise KeyboardInterrupt
        environment, folders = built.environment, built.library_folders
        common = worker_variables(environment, folders, self._gpu, bool(built.caveat))
        server = ForkServer(environment.python, {**common, **variables}, built.settings.folder)
        self._all.add(server)
        return server

    def _discard(self, server: ForkServer) -> None:
        self._waiting = [each for each in self._waiting if each[1] is not server]
        self._all.discard(server)
        server.close()


def _fit(server: ForkServer, independent: bool) -> bool:
    return server.is_alive and server.samples < (1 if independent else MOST_FORKS)
