"""`guardian.py LOG COMMAND...` runs the command, and leaves nothing of it behind.

Its standard input is a lifeline. That closes when the tool is done or dies, even of SIGKILL, and
then the command and all its descendants are ended. The guardian exits as the command did.
Unless LOG is empty, the files and addresses that the command uses are written there.
"""

import os
import resource
import select
import signal
import sys

sys.path.append(os.path.dirname(__file__))  # noqa: PTH120
orphans = __import__("orphans")

_INPUT = "WHEELBISECT_INPUT"  # the descriptor of the command's standard input, if it has one
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Guardian:
    """The parent of one command, which ends all that the command started."""

    def __init__(self, log: str, command: list[str]) -> None:
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGCHLD, *_STOPS):
            signal.signal(number, lambda *_: None)
        self._code: int | None = None
        self._watcher = __import__("watcher").Watcher(log) if log else None
        self._child = self._spawn(command)
        # What was handed on is the command's alone, so that its end is seen at once.
        for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
            if descriptor > 2 and descriptor not in (self._signals, wake):
                os.closerange(descriptor, descriptor + 1)

    def run(self) -> int:
        """Waits for the command, and returns its exit code: a kill's if it had to be stopped."""
        while self._code is None:
            readable, _, _ = select.select([0, self._signals], [], [])
            if 0 in readable:  # the lifeline has closed
                break
            if set(os.read(self._signals, 4096)) & set(_STOPS):
                break
            orphans.reap(self._note)
        code = -signal.SIGKILL if self._code is None else self._code
        orphans.end_descendants(self._note)
        return code

    def _note(self, pid: int, status: int) -> None:
        if self._watcher and os.WIFSTOPPED(status):
            self._watcher.resume(pid, status)
        elif pid == self._child:
            self._code = os.waitstatus_to_exitcode(status)

    def _spawn(self, command: list[str]) -> int:
        child = os.fork()
        if child == 0:
            self._become(command)
        return child

    def _become(self, command: list[str]) -> None:
        os.setpgid(0, 0)
        given = os.environ.pop(_INPUT, None)
        descriptor = int(given) if given else os.open(os.devnull, os.O_RDONLY)
        os.dup2(descriptor, 0)
        os.close(descriptor)
        for number in (signal.SIGPIPE, signal.SIGXFSZ, *_STOPS):
            signal.signal(number, signal.SIG_DFL)
        if self._watcher:
            self._watcher.attach_this_process()
        os.execvp(command[0], command)


def main() -> None:
    orphans.adopt_orphans()
    code = Guardian(sys.argv[1], sys.argv[2:]).run()
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main()
