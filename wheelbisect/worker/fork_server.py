"""Serves the tool's requests: to import, and then to run samples, each in a fork or one in place.

Each request is a file's name, and comes with five descriptors: the three standard streams, and
pipes for events and steps.
"""

from __future__ import annotations

import atexit
import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn

from . import orphans, preload, switch, timing
from .cases import Worker, flush_output


def serve(descriptor: int) -> None:
    orphans.die_with_parent()
    orphans.adopt_orphans()
    timing.count_compilations()
    switch.apply_switch()
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    while True:
        name, pipes, _, _ = socket.recv_fds(control, 4096, 5)
        if not name:
            os._exit(0)
        request = json.loads(Path(os.fsdecode(name)).read_bytes())
        *streams, events, steps = pipes
        os.set_inheritable(events, False)
        os.set_inheritable(steps, False)
        _use_streams(streams)
        if request["cwd"]:
            os.chdir(request["cwd"])
            os.environ["PWD"] = request["cwd"]
        if "paths" in request:
            ending = preload.import_ahead(request["paths"], request["script"])
        elif request["fork"]:
            ending = {"values": {"returncode": _fork(control, request, events, steps)}}
        else:
            _run(control, request, events, steps)
        _use_streams([os.open(os.devnull, os.O_RDWR) for _ in streams])
        os.write(events, f"\n{json.dumps({'event': 'exit', **ending})}\n".encode())
        os.close(events)
        os.close(steps)


def _fork(control: socket.socket, request: dict[str, Any], events: int, steps: int) -> int:
    """Runs a sample in a fork, ends all that it left behind, and returns its exit status."""
    random = sys.modules.get("random")
    state = random.getstate() if random else None
    child = os.fork()
    if child == 0:
        os.setsid()
        orphans.die_with_parent()
        if random:
            random.setstate(state)  # a fork would undo a seed that an import set
        if not request["is_script"]:
            atexit._clear()  # those of the imports would clean up what later forks still need
        _run(control, request, events, steps)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    orphans.outlast_child()
    while True:
        pid, status = os.wait()
        if pid == child:
            break
    orphans.end_descendants()
    for number, handler in handlers.items():
        if handler is not None:  # which stands for one that a library set from C
            signal.signal(number, handler)
    return os.waitstatus_to_exitcode(status)


def _run(control: socket.socket, request: dict[str, Any], events: int, steps: int) -> NoReturn:
    code = 1
    try:
        control.close()
        os.environ.update(request["child_variables"])
        stream = os.fdopen(events, "w", buffering=1)  # the tool takes its closing for the end
        Worker(request, stream).obey(os.fdopen(steps))
        atexit._run_exitfuncs()
        code = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        flush_output()
        os._exit(code)  # a workload's threads must not hold up the next sample


def _use_streams(descriptors: list[int]) -> None:
    flush_output()
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
