"""`guardian.py COMMAND...` runs the command, and leaves nothing of it behind.

Its standard input is a lifeline. That closes when the tool is done or dies, even of SIGKILL, and
then the command and all its descendants are ended. The guardian exits as the command did.
"""

import os
import resource
import select
import signal
import sys

_GRACE_SECONDS = 2.0
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main() -> None:
    sys.path.append(os.path.dirname(__file__))  # noqa: PTH120
    orphans = __import__("orphans")
    orphans.adopt_orphans()
    signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, *_STOPS):
        signal.signal(number, lambda *_: None)
    code = _wait(_spawn(sys.argv[1:], keep=(signals, wake)), signals)
    orphans.end_descendants(_GRACE_SECONDS if code is None else 0)
    if code is None or code < 0:
        cause = signal.SIGKILL if code is None else -code
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if cause != signal.SIGKILL:
            signal.signal(cause, signal.SIG_DFL)
        os.kill(os.getpid(), cause)
    os._exit(code or 0)


def _spawn(command: list[str], keep: tuple[int, int]) -> int:
    child = os.posix_spawnp(
        command[0],
        command,
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )
    # What was handed on is the command's alone, so that its end is seen at once.
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        if number > 2 and number not in keep:
            os.closerange(number, number + 1)
    return child


def _wait(child: int, signals: int) -> "int | None":
    """The command's exit code, or None if it must be stopped."""
    while 0 not in select.select([0, signals], [], [])[0]:
        if set(os.read(signals, 4096)) & set(_STOPS):
            break
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    return None


if __name__ == "__main__":
    main()
