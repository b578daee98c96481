"""Serves the tool's requests: to import, and then to run samples, each in a fork or one in place.

Each request is a file's name, and comes with two pipes: one for output and one for events.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from . import orphans, preload
from .cases import Worker


def serve(descriptor: int) -> None:
    orphans.die_with_parent()
    orphans.adopt_orphans()
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    while True:
        name, pipes, _, _ = socket.recv_fds(control, 4096, 2)
        if not name:
            os._exit(0)
        request, (output, events) = json.loads(Path(os.fsdecode(name)).read_bytes()), pipes
        os.set_inheritable(events, False)
        _write_to(output)
        if request["task"] == "import":
            ending = preload.import_ahead(request["paths"])
        elif request["fork"]:
            ending = {"values": {"returncode": _fork(control, request, events)}}
        else:
            _run(control, request, events)
        _write_to(os.open(os.devnull, os.O_WRONLY))
        os.write(events, f"\n{json.dumps({'event': 'exit', **ending})}\n".encode())
        os.close(events)


def _fork(control: socket.socket, request: dict[str, Any], events: int) -> int:
    random = sys.modules.get("random")
    state = random and random.getstate()
    if not (child := os.fork()):
        os.setsid()
        orphans.die_with_parent()
        if random:
            random.setstate(state)  # a fork would undo a seed that an import set
        _run(control, request, events)
    while (ended := os.wait())[0] != child:
        pass
    orphans.end_descendants()
    return os.waitstatus_to_exitcode(ended[1])


def _run(control: socket.socket, request: dict[str, Any], events: int) -> NoReturn:
    code = 1
    try:
        control.close()
        os.environ.update(request["child_variables"])
        with os.fdopen(events, "w", buffering=1) as stream:
            Worker(request, stream).run()
        code = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        _flush()
        os._exit(code)  # a workload's threads or exit handlers must not hold up the next sample


def _write_to(descriptor: int) -> None:
    _flush()
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
