"""pytest and asv suites as people have them."""

import importlib.metadata
import sys
import zipfile

import pytest
from packaging.requirements import Requirement

from tests.support.venvs import snapshot
from tests.support.wheels import FAST, SLOW, write_slugs

TESTS = """
import time
import pytest
import slug

@pytest.fixture
def resource(tmp_path):
    state = {"open": True}
    yield state
    state["open"] = False

@pytest.mark.benchmark(group="g")
@pytest.mark.parametrize("times", [0, 1])
def test_work(benchmark, resource, times):
    def work():
        assert resource["open"]
        return [slug.work() for _ in range(times)] + [time.sleep(0.002)]
    assert len(benchmark(work)) == benchmark.params["times"] + 1
    assert benchmark.stats.stats.mean > 0

def test_consumes(benchmark):
    def slow_setup():
        time.sleep(0.005 * (1 + 5 * slug.MINOR))
        return ([1],), {}
    assert benchmark.pedantic(lambda items: time.sleep(0.002) or items.pop(), setup=slow_setup) == 1

@pytest.mark.flaky(reruns=9, reruns_delay=100)
@pytest.mark.timeout(0.001)
def test_plain(worker_id, pytestconfig):
    time.sleep(0.01)
    assert (worker_id, pytestconfig.getoption("benchmark_disable")) == ("master", False)
    assert slug.MINOR < 2

@pytest.mark.skip(reason="not here")
def test_skipped():
    pass
"""
BENCHMARKS = """
import time
import slug
from .common import SIZES

class Work:
    params = [SIZES, ["a"]]
    param_names = ["times", "kind"]

    def setup_cache(self):
        return "cached"

    def setup(self, cache, times, kind):
        if times == 2:
            raise NotImplementedError
        self.times = times

    def time_work(self, cache, times, kind):
        assert cache == "cached"
        time.sleep(0.002)
        for _ in range(self.times):
            slug.work()

class Once:
    number = 1

    def setup(self):
        self.items = [1]

    def time_pop(self):
        time.sleep(0.002 * self.items.pop())

class Cached:
    def setup(self):
        self.value = None

    def time_property(self):
        self.value = self.value or time.sleep(0.002 + 0.04 * slug.MINOR) or 1
        time.sleep(0.0002)

class SkipNotImplemented(NotImplementedError):
    pass

def time_declined():
    if slug.MINOR:
        raise SkipNotImplemented
    time.sleep(0.002)

def peakmem_fill():
    b"x" * (slug.MINOR * 2**26)

def track_other():
    raise AssertionError
"""
SHARED_PROCESS = """
ran = []

def time_a():
    ran.append("a")
    raise ValueError

def time_b():
    assert ran

def time_c():
    raise RuntimeError("CUDA error: an illegal memory access")

def time_d():
    assert not ran
"""


def repack(name, folder):
    """An installed package and those that it needs, as wheels."""
    installed = importlib.metadata.distribution(name)
    stem = f"{name.replace('-', '_')}-{installed.version}"
    if (folder / f"{stem}-py3-none-any.whl").exists():
        return
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for file in installed.files:
            if file.suffix != ".pyc" and file.parts[0] != ".." and file.name != "RECORD":
                wheel.write(file.locate(), str(file))
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    for item in map(Requirement, installed.requires or ()):
        if not item.marker or item.marker.evaluate({"extra": ""}):
            repack(item.name, folder)


def found(result):
    kept = (f for f in result["findings"] if f["metric"] in ("steady", "memory"))
    return {(f["case"], f["kind"], f["after"]) for f in kept}


def test_pytest_suite_with_its_fixtures_options_and_its_own_source_beside_it(tool):
    write_slugs(tool.wheelhouse, [FAST, SLOW, SLOW])
    for plugin in ("benchmark", "cov", "rerunfailures", "timeout", "xdist"):
        repack(f"pytest-{plugin}", tool.wheelhouse)
    (project := tool.folder / "project").mkdir()
    (project / "test_slug.py").write_text(TESTS)
    (project / "test_broken.py").write_text("import absent_module")
    (project / "slug.py").write_text("raise AssertionError('the checkout hides the release')")
    options = "--strict-markers --strict-config --cov slug -n auto --benchmark-skip"
    options += " --max-worker-restart=1 --only-rerun AssertionError"
    (project / "conftest.py").write_text("def pytest_configure_node(node):\n    pass")
    (project / "pytest.ini").write_text(
        f"[pytest]\naddopts = {options}\ntimeout = 5\nfilterwarnings = error"
    )
    before = snapshot(project)
    result = tool.measure("bisect", "--pkg=slug=1..", "--pytest=project").json
    assert found(result) == {("test_work[1]", "slower", "1.1"), ("test_plain", "fails", "1.2")}
    assert result["untimed"] == ["test_broken.py", "test_plain", "test_skipped"]
    statuses = {case: each["status"] for case, each in result["cells"][0]["cases"].items()}
    assert (statuses["test_consumes"], statuses["test_skipped"]) == ("ok", "skipped")
    assert "test_broken.py, which failed everywhere" in " ".join(result["caveats"])
    assert snapshot(project) == before


def test_a_test_that_fails_only_in_our_environments_is_never_clean(tool):
    write_slugs(tool.wheelhouse, ["pass"] * 2)
    repack("pytest", tool.wheelhouse)
    (tool.folder / "test_it.py").write_text(
        "import sys\ndef test_fine(): import slug\ndef test_broken(): assert False\n"
        f"def test_ours(): assert sys.prefix == {sys.prefix!r}"
    )
    options = "--pkg=slug=1..", "--pytest=test_it.py"
    result = tool.measure("grid", *options, VIRTUAL_ENV=sys.prefix).json
    assert result["verdict"] == "inconclusive"
    assert result["reason"].startswith("test_ours fails with every release here")


def test_failing_test_leaves_its_process_to_the_next_unless_cuda_failed(tool):
    write_slugs(tool.wheelhouse, [FAST])
    (tool.folder / "suite.py").write_text(SHARED_PROCESS)
    result = tool.measure("grid", "--pkg=slug=1..", "--asv=suite.py", "--pass-fail").json
    statuses = [each["status"] for each in result["cells"][0]["cases"].values()]
    assert statuses == ["crashed", "ok", "crashed", "ok"]


def test_asv_suite_with_its_setups_and_params(tool):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    (suite := tool.folder / "project/timings").mkdir(parents=True)
    (suite.parent / "asv.conf.json").write_text(
        '{\n// "benchmark_dir": "x",\n"benchmark_dir": "timings"}'
    )
    for name, text in {"__init__": "", "common": "SIZES = [0, 1, 2]", "slugs": BENCHMARKS}.items():
        (suite / f"{name}.py").write_text(text)
    result = tool.measure("grid", "--pkg=slug=1..", "--asv=project").json
    assert found(result) >= {
        ("Work.time_work(1, 'a')", "slower", "1.1"),
        ("peakmem_fill", "more-memory", "1.1"),
    }
    assert result["cells"][1]["cases"]["time_declined"]["status"] == "skipped"
    # The pin is settled without it, so the search need not confirm it too.
    cached = result["cells"][1]["cases"]["Cached.time_property"]["metrics"]["steady"]
    assert cached["judgement"] in ("suspect", "worse") and cached["ratio"] > 10
    assert len({case for case, *_ in found(result)} - {"Cached.time_property"}) == 2
    statuses = {case: each["status"] for case, each in result["cells"][0]["cases"].items()}
    assert [case for case in statuses if statuses[case] != "ok"] == ["Work.time_work(2, 'a')"]
    assert len(statuses) == 7


@pytest.mark.parametrize(
    ("option", "status", "cause"),
    [
        ("--pytest=absent::test_x", 2, "does not exist"),
        ("--asv=wheels", 2, "holds no Python file"),
        ("--asv=job.py::(", 2, "no regular expression"),
        ("--asv=job.py", 2, "finds no case"),
    ],
)
def test_suite_with_nothing_to_run_is_refused(tool, option, status, cause):
    write_slugs(tool.wheelhouse, [FAST] * 2)
    outcome = tool.measure("grid", "--pkg=slug=1..", option)
    assert (outcome.status, cause in outcome.stderr) == (status, True), outcome.stderr


def test_package_function_given_to_benchmark_is_named_and_git_keeps_nobody_waiting(tool):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    repack("pytest-benchmark", tool.wheelhouse)
    (tool.folder / ".git").mkdir()
    tool.profiles = True
    (tool.folder / "test_slug.py").write_text(
        "import os, slug\n"
        "def test_work(benchmark):\n"
        "    open('.git/index.lock', 'w').close()\n"  # as `git describe --dirty` does
        "    open('.git/index.lock').close()\n"
        "    benchmark(slug.work)\n"
    )
    outcome = tool.measure("grid", "--pkg=slug=1..", "--pytest=test_slug.py")
    assert outcome.json["findings"][0]["operations"][0]["name"] == "slug.work"
    assert "to itself" not in outcome.stderr
