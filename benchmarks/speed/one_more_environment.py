"""One more torch environment from cached wheels, against venv and pip by hand.

    python -m benchmarks.speed.one_more_environment [WHEELHOUSE]

It fills the wheelhouse with torch 2.6.0 and two cuDNNs (3.3 GiB), and needs 16 GiB of disk. Disk is
counted in blocks, with each hardlinked file once.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.speed.common import TOOL, from_folder, report, timed
from wheelbisect.config.settings import read_config
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import UvInstaller
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.range_plan import open_plan
from wheelbisect.packages.target import Target
from wheelbisect.progress import Silent

OPTIONS = {
    "cudnn": "9.1.0.70,9.5.1.17",
    "with": "torch==2.6.0",
    "workload": "gemm",
    "device": "cpu",
}
REPEATS = 5


def disk_bytes(folder):
    return int(timed(["du", "-sB1", folder])[1].split()[0])


def by_hand(folder, wheels):
    pip, variables = folder / "bin/pip", from_folder(wheels)
    steps = [[sys.executable, "-m", "venv", folder], [pip, "install", "torch==2.6.0"]]
    steps.append([pip, "install", "--no-deps", "nvidia-cudnn-cu12==9.5.1.17"])
    return sum(timed(step, env=variables)[0] for step in steps), disk_bytes(folder)


def with_the_tool(cache_dir, wheels):
    """From the cell to an environment that is checked and has its bytecode."""
    options = {key: [word] for key, word in OPTIONS.items()} | {"cache-dir": [str(cache_dir)]}
    with open_plan(
        read_config(options), Sources((), (wheels.as_uri(),)), Target(), Silent()
    ) as plan:
        cache = EnvironmentCache(cache_dir, UvInstaller(plan.uv, Silent()), plan.toolchain.python)
        first, second = (plan.recipe(cell).wheels.values() for cell in plan.cells)
        environment = cache.get(first)
        timed([environment.python, "-I", "-c", "import torch"])
        cache.give_bytecode(environment, first)
        times = []
        for _ in range(REPEATS):
            shutil.rmtree(cache.get(second).folder)
            before, start = disk_bytes(cache_dir), time.monotonic()
            environment = cache.get(second)
            times.append(time.monotonic() - start)
        disk = disk_bytes(cache_dir) - before
        return median(times), disk, timed([environment.python, "-I", "-c", "import torch"])[0]


def main():
    with tempfile.TemporaryDirectory() as name:
        wheels = Path(sys.argv[1] if sys.argv[1:] else f"{name}/wheels").resolve()
        timed([*TOOL, "fetch", "--dest", wheels, *(f"--{k}={v}" for k, v in OPTIONS.items())])
        slow, large = by_hand(Path(name, "venv"), wheels)
        quick, small, importing = with_the_tool(Path(name, "cache"), wheels)
    print(f"by hand: {slow:.1f} s, {large / 2**20:.0f} MiB")
    print(f"wheelbisect: {quick:.2f} s, {small / 2**20:.1f} MiB; first import {importing:.1f} s")
    met = slow >= 50 * quick and small <= 25 * 2**20
    sys.exit(not report("one more environment", f"{slow / quick:.0f}x faster", met))


if __name__ == "__main__":
    main()
