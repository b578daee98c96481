"""The numpy bisection from local wheels, against `asv find` over a repository of one pin a commit.

    python -m benchmarks.speed.asv_find

Each gets one run to warm its cache, and then they take turns.
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.speed.common import from_folder, report, timed, timed_result

VERSIONS = [*(f"2.2.{n}" for n in range(7)), *(f"2.3.{n}" for n in range(6))]
RUNS = 10
BENCHMARK = """
import numpy as np

class Unique:
    def setup(self):
        self.values = np.random.default_rng(0).integers(0, 10**9, 200_000)

    def time_unique(self):
        np.unique(self.values)
"""
CONFIGURATION = {
    **{"version": 1, "project": "pinned", "repo": ".", "branches": ["main"]},
    **{"environment_type": "virtualenv", "build_cache_size": len(VERSIONS)},
    "build_command": ["python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"],
}


def set_up(folder):
    wheels, repository = folder / "wheels", folder / "repository"
    download = [sys.executable, "-m", "pip", "download", "--dest", wheels]
    timed([*download, "asv-runner", "build", "pympler", "pip", "setuptools", "wheel"])
    timed([sys.executable, "-m", "venv", folder / "asv"])
    timed([folder / "asv/bin/pip", "install", "asv==0.6.6", "virtualenv"])
    (repository / "benchmarks").mkdir(parents=True)
    (repository / "benchmarks/__init__.py").touch()
    (repository / "benchmarks/unique.py").write_text(BENCHMARK)
    (repository / "asv.conf.json").write_text(json.dumps(CONFIGURATION))
    git = ["git", "-C", repository, "-c", "user.name=benchmark", "-c", "user.email=none"]
    timed([*git, "init", "--initial-branch=main"])
    timed([*git, "commit", "--allow-empty", "-m", "start"])
    timed([*git, "tag", "start"])
    for version in VERSIONS:
        timed([*download, f"numpy=={version}"])
        project = f'name = "pinned"\nversion = "{version}"\ndependencies = ["numpy=={version}"]'
        text = f"[project]\n{project}\n[tool.setuptools]\npackages = []\n"
        (repository / "pyproject.toml").write_text(text)
        timed([*git, "add", "."])
        timed([*git, "commit", "-m", version])


def run_asv(folder, *arguments):
    variables = from_folder(folder / "wheels") | {"HOME": str(folder)}
    return timed([folder / "asv/bin/asv", *arguments], cwd=folder / "repository", env=variables)


def asv_find(folder):
    seconds, output = run_asv(folder, "find", "start..main", "time_unique")
    commit = re.search(r"Greatest regression found: (\w+)", output)[1]
    return seconds, timed(["git", "show", "-s", "--format=%s", commit], cwd=folder / "repository")[
        1
    ]


def bisect(folder):
    seconds, result = timed_result(
        *("bisect", "--pkg", "numpy=2.2.0..2.3.5", "--workload", "numpy-unique:unique"),
        *("--device", "cpu", "--no-index", "--find-links", folder / "wheels"),
        *("--cache-dir", folder / "cache"),
    )
    named = {f["after"] + "?" * bool(f["untested"]) for f in result["findings"]}
    return seconds, " ".join(sorted(named))


def main():
    with tempfile.TemporaryDirectory() as name:
        set_up(folder := Path(name))
        run_asv(folder, "machine", "--yes")
        runs = [(asv_find(folder), bisect(folder)) for _ in range(1 + RUNS)][1:]
    medians, rights = [], []
    for title, side in zip(("asv find", "wheelbisect"), zip(*runs, strict=True), strict=True):
        times, answers = [each[0] for each in side], [each[1].strip() for each in side]
        medians.append(median(times))
        rights.append(answers.count("2.3.0"))
        print(
            f"{title}: {medians[-1]:.1f} s ({min(times):.1f} to {max(times):.1f}), named {answers}"
        )
    figures = f"{medians[0] / medians[1]:.1f}x faster, right in {rights[1]} of {RUNS}"
    sys.exit(not report("numpy", figures, medians[0] >= 5 * medians[1] and rights[1] == RUNS))


if __name__ == "__main__":
    main()
