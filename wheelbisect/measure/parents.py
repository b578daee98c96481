"""A worker that has done its imports, and runs samples in forks of itself or one in place."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from wheelbisect.guarded import start_guarded, stop_guarded
from wheelbisect.measure.process import Event, Transcript, follow
from wheelbisect.measure.variables import jit_variables, make_jit_folders

_START = Path(__file__).parents[1] / "worker/start.py"


class Parent:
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
