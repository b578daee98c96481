"""Whole runs of calls files. The options after NAME go to wheelbisect, and give the range.

    python -m benchmarks.speed.sweep FOLDER agree --cudnn 9.12..9.20 --cudnn-build jit
    python -m benchmarks.speed.sweep FOLDER scale --cudnn 9.19.0.56,9.20.0.48 --cudnn-build jit

`agree` runs three times. Each run must take at most five minutes, and all must name the same
releases for the same kinds of change. `scale` runs 500 and then 5,000 small calls, after one run
that builds the environments. Its memory is the peak of all the run's processes together, on the
host. FOLDER gets the cache and the results.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

from benchmarks.speed.common import TOOL, report
from tools.sweep.attention import attention
from wheelbisect.config.calls_files import text_of
from wheelbisect.worker.orphans import descendants

MOST_SECONDS = 300
SIZES = 500, 5000


def run(folder, name, options):
    """The seconds, the peak of memory in bytes, and the result."""
    file, start, peak = folder / f"{name}.json", time.monotonic(), 0
    command = [*TOOL, "grid", f"--cache-dir={folder / 'cache'}", f"--json={file}", *options]
    with (
        file.with_suffix(".log").open("w") as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as tool,
    ):
        while tool.poll() is None:
            peak = max(peak, sum(map(own_bytes, [tool.pid, *descendants(tool.pid)])))
            time.sleep(0.5)
    if tool.returncode:
        sys.exit(file.with_suffix(".log").read_text())
    return time.monotonic() - start, peak, json.loads(file.read_text())


def own_bytes(pid):
    """Resident, and not backed by a file."""
    with suppress(OSError):
        _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
        return (resident - shared) * os.sysconf("SC_PAGESIZE")
    return 0


def agree(folder, options):
    answers, longest = [], 0
    for number in range(3):
        seconds, _, result = run(folder, f"run-{number}", options)
        boundaries = sorted({(each["after"], each["kind"]) for each in result["changed_calls"]})
        answers.append((result["verdict"], result["pins"], boundaries))
        longest = max(longest, seconds)
        print(f"{seconds:.0f} s", *answers[-1], flush=True)
    is_same = answers[0] == answers[1] == answers[2]
    text = f"they {'agree' if is_same else 'differ'}, and take up to {longest:.0f} s"
    return report("three runs", text, is_same and longest <= MOST_SECONDS)


def small_calls(count):
    """Each has lengths of its own, and so a plan of its own."""
    lengths = list(islice(product(range(101, 171), range(101, 181)), max(SIZES)))
    chosen = lengths[:: len(lengths) // count]
    return [
        attention((2, 4, queries, 64), keys, backward=keys % 3 == 0) for queries, keys in chosen
    ]


def scale(folder, options):
    figures = []
    for count in (5, *SIZES):
        (file := folder / f"calls-{count}.jsonl").write_text(text_of(small_calls(count)))
        seconds, peak, result = run(folder, f"result-{count}", [*options, f"--workload={file}"])
        figures.append((seconds, peak))
        print(
            f"{count} calls: {seconds:.0f} s, {peak / 2**20:.0f} MiB, {result['verdict']}",
            flush=True,
        )
    longer, larger = (many / few for few, many in zip(*figures[1:], strict=True))
    text = f"{longer:.1f}x the time and {larger:.1f}x the memory"
    return report("ten times the calls", text, max(longer, larger) <= SIZES[1] / SIZES[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("name", choices=("agree", "scale"))
    given, options = parser.parse_known_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    sys.exit(not {"agree": agree, "scale": scale}[given.name](given.folder.resolve(), options))


if __name__ == "__main__":
    main()
