import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

TOOL = [sys.executable, "-m", "wheelbisect"]


def timed(command, **options):
    """The seconds that a command took, and what it printed."""
    start = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.monotonic() - start, done.stdout


def timed_result(*arguments):
    seconds, output = timed([*TOOL, *arguments, "--format", "json"])
    return seconds, json.loads(output)


def from_folder(wheels):
    """Variables under which pip sees that folder and nothing else."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    return kept | {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheels),
    }


def report(name, figures, met):
    print(f"{name}: {figures} ({'met' if met else 'MISSED'})", flush=True)
    return met


@contextmanager
def busy_loops(count=2):
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()
