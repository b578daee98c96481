"""From what people have to the culprit, on the CPU with default settings. It needs an index.

    python -m benchmarks.speed.states [--keep FOLDER] [NAME...]

Each is timed in its second run, so from a warm cache. The real states are 16 popular packages and
all that they need, as of 2025-05-20 and of 2025-08-01. uv and Poetry write the files themselves.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from benchmarks.speed.common import TOOL, report, timed
from tests.support.wheels import write_slugs, write_wheel

CHECKOUT = Path(__file__).parents[2]
PACKAGES = [
    "numpy",
    "pandas",
    "scipy",
    "scikit-learn",
    "matplotlib",
    "requests",
    "pydantic",
    "fastapi",
    "typer",
    "rich",
    "httpx",
    "sqlalchemy",
    "boto3",
    "jinja2",
    "pytest",
    "aiohttp",
]
DAYS = {"old": "2025-05-20", "new": "2025-08-01"}
UNIQUE = "--workload=numpy-unique:unique"
PIN = "numpy>=2.2.6,<2.3.0"
PYTHON = "{}.{}".format(*sys.version_info)
MADE_UP = "--no-index", "--find-links=wheels"


class Bench:
    def __init__(self, root, name):
        self.root, self.folder = root, root / name
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def run(self, *command, cwd="."):
        return timed(command, cwd=self.folder / cwd)[1]

    def uv(self, *words, cwd="."):
        return self.run(find_uv_bin(), "--quiet", *words, cwd=cwd)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def tool(self, *words, mode="bisect", times=2):
        """The seconds and the result of the last run."""
        common = "--device=cpu", "--format=json", f"--cache-dir={self.root / 'cache'}"
        for _ in range(times):
            seconds, output = timed([*TOOL, mode, *common, *words], cwd=self.folder)
        return seconds, json.loads(output)

    def freeze(self, side):
        self.write("wanted.in", "\n".join(PACKAGES))
        flags = f"--exclude-newer={DAYS[side]}", f"--python-version={PYTHON}", "--no-annotate"
        self.uv("pip", "compile", "wanted.in", "--no-header", *flags, "-o", f"{side}.txt")
        return f"{side}.txt"

    def project(self, folder, needs, more=""):
        head = f'[project]\nname = "shop"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\n'
        self.write(f"{folder}/pyproject.toml", f"{head}dependencies = {json.dumps(needs)}\n{more}")

    def uv_lock(self, side):
        self.project(side, PACKAGES)
        self.uv("lock", f"--exclude-newer={DAYS[side]}", cwd=side)
        return f"{side}/uv.lock"

    def pylock(self, side):
        self.uv_lock(side)
        self.uv("export", "--frozen", "-o", "pylock.toml", cwd=side)
        return f"{side}/pylock.toml"

    def poetry_lock(self, side):
        pins = (self.folder / self.freeze(side)).read_text().split()
        self.project(side, pins, "[tool.poetry]\npackage-mode = false\n")
        self.uv("tool", "run", "poetry", "lock", cwd=side)
        return f"{side}/poetry.lock"

    def venv(self, side):
        self.uv("venv", f"--python={sys.executable}", side)
        self.uv("pip", "sync", f"--python={side}/bin/python", self.freeze(side))
        return side


def names_numpy(result):
    return [(f["package"], f["after"]) for f in result["findings"] if f["ratio"] > 2][:1] == [
        ("numpy", "2.3.0")
    ]


def pair(make):
    def measure(bench):
        seconds, result = bench.tool(
            f"--good={make(bench, 'old')}", f"--bad={make(bench, 'new')}", UNIQUE
        )
        is_right = names_numpy(result) and result["pins"] == [PIN] and len(result["changed"]) >= 30
        text = f"{seconds:.0f} s, {result['pins']} among {len(result['changed'])} packages"
        return text, is_right and seconds <= 60

    return measure


def days(bench):
    needs = (f"--with={name}" for name in PACKAGES)
    seconds, result = bench.tool("--good=2025-05-01", "--bad=2025-08-01", *needs, UNIQUE)
    is_right = names_numpy(result) and result["pins"] == ["numpy>=2.2.5,<2.3.0"]
    text = f"{seconds:.0f} s, {result['pins']} among {len(result['changed'])} packages"
    return text, is_right and seconds <= 60


def project(bench):
    """The advice is applied as printed, and the new lock is then compared with the good one."""
    backend = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
    bench.project(".", ["numpy>=1.26", *PACKAGES[1:]], backend)
    bench.write("src/shop/__init__.py", "from numpy import unique as distinct\n")
    job = (CHECKOUT / "workloads/numpy_unique.py").read_text().replace("np.unique(", "distinct(")
    bench.write("job.py", job.replace("import numpy", "from shop import distinct\nimport numpy"))
    git = "git", "-c", "user.name=a", "-c", "user.email=a@a.test"
    bench.run(*git, "init")
    for day in DAYS.values():
        bench.uv("lock", "--upgrade", f"--exclude-newer={day}")
        bench.run(*git, "add", "pyproject.toml", "uv.lock", "job.py", "src/shop")
        bench.run(*git, "commit", "-m", day)
    status = bench.run(*git, "status", "--porcelain", "--ignored")
    options = "--good=HEAD~1:uv.lock", "--project=.", "--workload=job.py:unique"
    seconds, result = bench.tool(*options)
    is_untouched = status == bench.run(*git, "status", "--porcelain", "--ignored")
    (advice,) = result["installs"][0]["commands"]
    bench.uv(*shlex.split(advice)[1:])
    bench.uv("lock", "--check")
    verdict = bench.tool(*options, times=1)[1]["verdict"]
    text = f"{seconds:.0f} s, `{advice}`, and then {verdict}"
    return text, names_numpy(result) and is_untouched and verdict == "clean"


def many(bench):
    names = [f"p{number:03}" for number in range(200)]
    for name in names:
        bodies = [f"sum(range({30_000 * (1 + (name == 'p137' and n > 2))}))" for n in range(6)]
        write_slugs(bench.folder / "wheels", bodies, name)
    bench.write("job.py", f"import {', '.join(names)}\ndef bench_work():\n    return p137.work\n")
    for side, version in (("old", "1.0"), ("new", "1.5")):
        bench.write(side, "".join(f"{name}=={version}\n" for name in names))
    options = "--good=old", "--bad=new", "--workload=job.py", "--cache-dir=cache", *MADE_UP
    seconds, result = bench.tool(*options, times=1)
    built = sum(path.is_dir() for path in bench.folder.glob("cache/envs/*"))
    text = f"{seconds:.0f} s from an empty cache, {built} environments, {result['pins']}"
    return text, result["pins"] == ["p137>=1.0,<1.3"] and built <= 24 and seconds <= 60


def greet(bench):
    job = "--", "python", CHECKOUT / "benchmarks/regressions/jobs/greet.py", "--help"
    options = "--pass-fail", "--pkg=click=8.1.3..8.2.1", "--with=typer==0.15.2"
    seconds, result = bench.tool(*options, *job)
    text = f"{seconds:.1f} s, {result['pins']}"
    return text, result["pins"] == ["click>=8.1.3,<8.2.0"] and seconds <= 10


def flaky(bench):
    right, seconds = 0, []
    for run in range(20):
        first = 1 + run % 10
        for minor in range(11):
            body = f"import random\nassert random.random() >= {0.3 * (minor >= first)}"
            write_wheel(bench.folder / f"wheels{first}", "slug", f"1.{minor}", {"slug.py": body})
        options = "--pass-fail", "--pkg=slug=1", "--no-index", f"--find-links=wheels{first}"
        took, result = bench.tool(*options, "--", "python", "-c", "import slug", times=1)
        right += [(f["after"], f["untested"]) for f in result["findings"]] == [(f"1.{first}", [])]
        seconds.append(took)
    return f"right in {right} of 20, in {min(seconds):.0f} to {max(seconds):.0f} s", right >= 19


VALUES = "np.random.default_rng(0).integers(0, 10**9, 200_000)"
SUITES = {
    "pytest": f"""import numpy as np, pytest

@pytest.fixture
def values():
    return {VALUES}

def test_unique(benchmark, values):
    assert len(benchmark(np.unique, values)) > 199_000
""",
    "asv": f"""import numpy as np

class Unique:
    def setup(self):
        self.values = {VALUES}

    def time_unique(self):
        np.unique(self.values)
""",
}


def suite(kind):
    def measure(bench):
        bench.write("suite/test_unique.py", SUITES[kind])
        seconds, result = bench.tool("--pkg=numpy=2.2.4..2.3.2", f"--{kind}=suite")
        return f"{seconds:.0f} s, {result['pins']}", names_numpy(result)

    return measure


def setting(option, job):
    def measure(bench):
        bench.write("job.py", job)
        seconds, result = bench.tool(*option, "--workload=job.py")
        advice = [each["remark"] for each in result["installs"]]
        return f"{seconds:.0f} s, {advice}", any(
            f["metric"] == "steady" for f in result["findings"]
        )

    return measure


CALLS = """def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def bench_calls():
    return lambda: fibonacci(20)
"""
GEMM = """import numpy as np

def bench_gemm():
    square = np.ones((900, 900))
    return lambda: square @ square
"""
SCENARIOS = {
    "freezes": pair(Bench.freeze),
    "venvs": pair(Bench.venv),
    "uv.lock": pair(Bench.uv_lock),
    "pylock.toml": pair(Bench.pylock),
    "poetry.lock": pair(Bench.poetry_lock),
    "days": days,
    "project": project,
    "200": many,
    "greet": greet,
    "flaky": flaky,
    "pytest": suite("pytest"),
    "asv": suite("asv"),
    "pythons": setting(["--python=3.10,3.12"], CALLS),
    "threads": setting(["--env=OMP_NUM_THREADS=1,2", "--with=numpy"], GEMM),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(SCENARIOS))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (root := (given.keep or Path(temporary)).resolve()).mkdir(exist_ok=True)
        met = [report(n, *SCENARIOS[n](Bench(root, n))) for n in given.names or SCENARIOS]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
