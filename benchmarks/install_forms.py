"""Runs each printed way to install a pin in a fresh venv, on real torch and cuDNN wheels.

    python -m benchmarks.install_forms

It needs no GPU, and downloads about 7 GiB. The job is made up: it loads cuDNN's kernels, and then
sleeps longer on every release but 9.5.1. Exits 1 unless each form then loads 9.5.1.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.installs import run_install

JOB = """
import ctypes, time, torch
cudnn = ctypes.CDLL("libcudnn.so.9")
cudnn.cudnnOpsVersionCheck()

def bench_planted():
    return lambda: time.sleep(0.002 if cudnn.cudnnGetVersion() == 90501 else 0.02)
"""
ASK = """
import ctypes, torch
print(torch.__version__, ctypes.CDLL("libcudnn.so.9").cudnnGetVersion())
"""


def main():
    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch, "job.py")
        job.write_text(JOB)
        command = [sys.executable, "-m", "wheelbisect", "grid", "--workload", job, "--device=cpu"]
        command += ["--cudnn", "9.5.0.50,9.5.1.17,9.6.0.74", "--baseline", "9.5.1.17"]
        command += ["--with", "torch==2.6.0", "--threshold", "60%", "--format", "json"]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(*result["pins"])
    answers = []
    for install in result["installs"]:
        with tempfile.TemporaryDirectory() as scratch:
            answers.append(run_install(install, Path(scratch), ASK))
        print(f"{install['form']}: {'; '.join(install['commands'])}\n  loads {answers[-1]}")
    sys.exit(not answers or not all(answer.endswith(" 90501") for answer in answers))


if __name__ == "__main__":
    main()
