"""Serves the tool's requests: to import, and then to run samples, each in a fork or one in place.

Each request is a file's name, and comes with three pipes: for output, events and steps.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn

from . import orphans, preload, sources, switch, timing
from .cases import Worker, flush_output


def serve(descriptor: int) -> None:
    orphans.die_with_parent()
    orphans.adopt_orphans()
    timing.count_compilations()
    switch.apply_switch()
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    while True:
        name, pipes, _, _ = socket.recv_fds(control, 4096, 3)
        if not name:
            os._exit(0)
        request, (output, events, steps) = json.loads(Path(os.fsdecode(name)).read_bytes()), pipes
        os.set_inheritable(events, False)
        os.set_inheritable(steps, False)
        _write_to(output)
        if request["cwd"]:
            os.chdir(request["cwd"])
            os.environ["PWD"] = request["cwd"]
        if "paths" in request:
            if request["lists_sources"]:
                sources.watch_sources()
            ending = preload.import_ahead(request["paths"], request["script"])
        elif request["fork"]:
            ending = {"values": {"returncode": _fork(control, request, events, steps)}}
        else:
            _run(control, request, events, steps)
        _write_to(os.open(os.devnull, os.O_WRONLY))
        os.write(events, f"\n{json.dumps({'event': 'exit', **ending})}\n".encode())
        os.close(events)
        os.close(steps)


def _fork(control: socket.socket, request: dict[str, Any], events: int, steps: int) -> int:
    random = sys.modules.get("random")
    state = random and random.getstate()
    if not (child := os.fork()):
        os.setsid()
        orphans.die_with_parent()
        if random:
            random.setstate(state)  # a fork would undo a seed that an import set
        _run(control, request, events, steps)
    while (ended := os.wait())[0] != child:
        pass
    orphans.end_descendants()
    return os.waitstatus_to_exitcode(ended[1])


def _run(control: socket.socket, request: dict[str, Any], events: int, steps: int) -> NoReturn:
    code = 1
    try:
        control.close()
        os.environ.update(request["child_variables"])
        with os.fdopen(events, "w", buffering=1) as stream:
            Worker(request, stream).obey(os.fdopen(steps))
        code = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        flush_output()
        os._exit(code)  # a workload's threads or exit handlers must not hold up the next sample


def _write_to(descriptor: int) -> None:
    flush_output()
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
