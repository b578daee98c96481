"""Logs the files and addresses that a process and its descendants use, in whatever language.

A seccomp filter stops them at those system calls alone, and the guardian reads the arguments
through ptrace. That slows them, so a watched process is never timed. Each line of the log is
`[use, name, size, mtime]`, with the file as it was before its first such use.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import socket
import stat
import struct
from contextlib import suppress

# Each call's number on x86-64 and on AArch64, which has only the newer ones.
_CALLS = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "execve": (59, 221),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "bind": (49, 200),
    "shmget": (29, 194),
    "ptrace": (101, 117),
}
# Of the calls that give a file a name: the places of that name's folder and path in the arguments.
_NEW_NAMES = {
    **dict.fromkeys(["rename", "link", "symlink"], (None, 1)),
    **dict.fromkeys(["renameat", "renameat2", "linkat"], (2, 3)),
    "symlinkat": (1, 2),
    "creat": (None, 0),
}
# For each machine: its column above, its audit code, and the registers that hold the arguments.
_MACHINES = {"x86_64": (0, 0xC000003E, (14, 13, 12, 7)), "aarch64": (1, 0xC00000B7, (0, 1, 2, 3))}

_TRACEME, _CONT, _SETOPTIONS, _GETEVENTMSG, _GETREGSET = 0, 7, 0x4200, 0x4201, 0x4204
_FOLLOW_FORKS_EXECS_AND_SECCOMP = 0x2 | 0x4 | 0x8 | 0x10 | 0x80
_SECCOMP_EVENT = 7
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER_MODE = 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _TRACE = 0x7FFF0000, 0x7FF00000
_WORKING_FOLDER = -100  # AT_FDCWD
_PAGE = 4096
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)

_libc = ctypes.CDLL(None)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_libc.process_vm_readv.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 5]


class Watcher:
    """The tracer of one command, which writes the log."""

    def __init__(self, log: str) -> None:
        self._log = log
        self._machine = _MACHINES.get(os.uname().machine)
        self._is_attached = False
        self._logged: set[tuple[str, str]] = set()

    def attach_this_process(self) -> None:
        """Puts the child under watch, before its command. If that is refused, nothing is logged."""
        if not self._machine or _libc.ptrace(_TRACEME, 0, None, None):
            return
        os.kill(os.getpid(), signal.SIGSTOP)  # until the guardian has set its options
        column, audit_code, _ = self._machine
        steps = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, audit_code), (_RETURN, 0, 0, _ALLOW)]
        steps.append((_LOAD, 0, 0, 0))
        for place, numbers in enumerate(_CALLS.values()):
            number = numbers[column]
            if number is not None:
                steps += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _TRACE | place)]
        steps.append((_RETURN, 0, 0, _ALLOW))
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
        _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _libc.prctl(_PR_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(program), 0, 0)

    def resume(self, pid: int, status: int) -> None:
        """Lets a stopped thread go on. A watched job runs alone, so it need not stop for turns."""
        if not self._is_attached:
            self._is_attached = True
            _libc.ptrace(_SETOPTIONS, pid, None, _FOLLOW_FORKS_EXECS_AND_SECCOMP)
        event = status >> 16
        number = os.WSTOPSIG(status)
        if event == _SECCOMP_EVENT:
            with suppress(OSError, struct.error):  # it was killed, or the call itself will fail
                self._read_call(pid)
        passed_on = 0 if event or number in _STOPPING else number
        _libc.ptrace(_CONT, pid, None, passed_on)

    def _read_call(self, pid: int) -> None:
        assert self._machine
        place = ctypes.c_ulong()
        registers = (ctypes.c_long * 34)()
        buffer = struct.pack("PN", ctypes.addressof(registers), ctypes.sizeof(registers))
        _libc.ptrace(_GETEVENTMSG, pid, None, ctypes.byref(place))
        _libc.ptrace(_GETREGSET, pid, 1, ctypes.create_string_buffer(buffer))
        call = list(_CALLS)[place.value]
        arguments = [registers[number] for number in self._machine[2]]
        if call == "open":
            self._opened(_path(pid, _WORKING_FOLDER, arguments[0]), arguments[1])
        elif call == "openat":
            self._opened(_path(pid, arguments[0], arguments[1]), arguments[2])
        elif call == "openat2":
            (flags,) = struct.unpack("Q", _memory(pid, arguments[2], 8))
            self._opened(_path(pid, arguments[0], arguments[1]), flags)
        elif call in _NEW_NAMES:
            folder, name = _NEW_NAMES[call]
            start = _WORKING_FOLDER if folder is None else arguments[folder]
            self._note("write", _path(pid, start, arguments[name]))
        elif call == "execve":
            self._executed(_path(pid, _WORKING_FOLDER, arguments[0]))
        elif call == "bind":
            self._bound(pid, _memory(pid, arguments[1], min(arguments[2], _PAGE)))
        elif call == "shmget" and arguments[0]:
            self._note("address", f"the shared memory {arguments[0]}")
        elif call == "ptrace":
            self._note("hindered", "ptrace")

    def _opened(self, path: str, flags: int) -> None:
        if flags & os.O_DIRECTORY:
            return
        if flags & os.O_ACCMODE != os.O_WRONLY:
            self._note("read", path)
        if flags & os.O_APPEND:
            self._note("append", path)
        elif flags & (os.O_ACCMODE | os.O_CREAT):
            self._note("write", path)

    def _executed(self, path: str) -> None:
        self._note("read", path)
        if os.stat(path).st_mode & stat.S_ISUID:  # noqa: PTH116 - it gains no rights when traced
            self._note("hindered", path)

    def _bound(self, pid: int, address: bytes) -> None:
        """Logs a bound address. Port 0 and a socket with no name are the kernel's choice."""
        (family,) = struct.unpack_from("H", address)
        if family in (socket.AF_INET, socket.AF_INET6):
            if port := int.from_bytes(address[2:4], "big"):
                self._note("address", f"port {port}")
        elif family == socket.AF_UNIX and address[2:]:
            name = os.fsdecode(address[2:].lstrip(b"\0").partition(b"\0")[0])
            self._note("address", f"the socket {name}")

    def _note(self, use: str, name: str) -> None:
        if (use, name) in self._logged:
            return
        self._logged.add((use, name))
        size = mtime = None
        if use in ("write", "append"):
            with suppress(OSError):
                status = os.stat(name)  # noqa: PTH116
                size, mtime = status.st_size, status.st_mtime_ns
        with open(self._log, "a") as log:  # noqa: PTH123
            log.write(json.dumps([use, name, size, mtime]) + "\n")


def _path(pid: int, folder: int, address: int) -> str:
    # The name may end just before a page that is not mapped.
    text = _memory(pid, address, _PAGE - address % _PAGE)
    if b"\0" not in text:
        text += _memory(pid, address + len(text), _PAGE)
    name = os.fsdecode(text.partition(b"\0")[0])
    if name.startswith("/"):
        return name
    descriptor = ctypes.c_int(folder).value
    link = "cwd" if descriptor == _WORKING_FOLDER else f"fd/{descriptor}"
    return os.readlink(f"/proc/{pid}/{link}") + "/" + name  # noqa: PTH115


def _memory(pid: int, address: int, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    ours = struct.pack("PN", ctypes.addressof(buffer), size)
    theirs = struct.pack("lN", address, size)
    if _libc.process_vm_readv(pid, ours, 1, theirs, 1, 0) != size:
        raise OSError("the memory cannot be read")
    return buffer.raw
