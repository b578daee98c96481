"""A second process loads the GPU partway through a run over two releases that are the same.

    python -m benchmarks.intruder VENV_WITH_TORCH

Exits 1 unless the run has no finding and reports the other process.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.common import TOOL, report
from tests.support.wheels import FAST, write_slugs

LOAD = """
import time, torch
input()
x, end = torch.randn(8192, 8192, device="cuda", dtype=torch.half), time.monotonic() + 8
while time.monotonic() < end:
    (x @ x).sum().item()
"""


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        write_slugs(Path(folder), [FAST, FAST])
        command = [*TOOL, "grid", "--pkg=slug=1", "--no-index", "--find-links", folder]
        command += ["--base", sys.argv[1], "--cache-dir", f"{folder}/cache", "--format=json"]
        command += ["--workload=gemm:square_fp32", "--workload=conv:conv2d_fp32_nchw"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        loader = [f"{sys.argv[1]}/bin/python", "-c", LOAD]
        with (
            subprocess.Popen(loader, stdin=subprocess.PIPE) as load,
            subprocess.Popen(command, **pipes) as tool,
        ):
            for line in tool.stderr:
                print(line, end="", flush=True)
                if "round 3:" in line:
                    load.stdin.write(b"\n")
                    load.stdin.close()
            result = json.load(tool.stdout)
    print(*result["notes"], sep="\n")
    figures = f"{result['verdict']}, {len(result['findings'])} findings"
    sys.exit(not report("intruder", figures, not result["findings"] and result["avoided"]))


if __name__ == "__main__":
    main()
