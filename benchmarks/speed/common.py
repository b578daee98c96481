import json
import os
import subprocess
import sys
import time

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


def journal_entries(cache):
    """Of the latest run."""
    journal = max(cache.glob("runs/*/journal.jsonl"), key=lambda path: path.stat().st_mtime)
    return list(map(json.loads, journal.read_text().splitlines()[1:]))


def report(name, figures, met):
    print(f"{name}: {figures} ({'met' if met else 'MISSED'})", flush=True)
    return met
