"""What goes wrong on other people's machines."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import wheelbisect
from tests.support.cudnn import compile_library, needs_compiler
from tests.support.tool import CHECKOUT, wait_until
from tests.support.wheels import write_slugs

STORED = CHECKOUT / "tests/render/format-1.json"


def test_spawned_pool_over_a_function_of_the_workload(tool):
    write_slugs(tool.wheelhouse, ["return 1"])
    tool.workload.write_text(
        "import multiprocessing, slug\n"
        "def one(_): return slug.work()\n"
        "def bench_pool():\n"
        "    pool = multiprocessing.get_context('spawn').Pool(1)\n"
        "    return lambda: pool.map(one, [0])\n"
    )
    outcome = tool.measure("grid", "--pass-fail", "--pkg", "slug=1", "--timeout", "60")
    assert outcome.statuses == {"1.0": "ok"}


@needs_compiler
def test_release_that_falls_back_to_the_cpu_without_a_word(tool, gpu):
    source = "int cuDevicePrimaryCtxGetState(int d, int *f, int *on) { *on = 1; return 0; }"
    source += "int cuCtxSynchronize(void) { return 0; } int cuCtxGetCurrent(void *c) { return 0; }"
    source += "int cuDeviceGetCount(int *count) { *count = 1; return 0; }"
    source += "int cuCtxGetDevice(int *card) { *card = 0; return 0; }"
    driver = compile_library(tool.folder / "driver/libcuda.so.1", source, "libcuda.so.1")
    write_slugs(tool.wheelhouse, [f"import ctypes; ctypes.CDLL('{driver}')", "pass"])
    result = tool.measure("grid", "--pass-fail", "--pkg", "slug=1", "--device", "cuda", **gpu).json
    assert result["verdict"] == "inconclusive"
    assert "fell back to the CPU" in result["cells"][1]["cases"]["work"]["detail"]


def test_colon_in_the_cache_is_refused_where_it_would_break_a_path(tool):
    outcome = tool.measure("grid", "--pkg", "slug=1", "--cache-dir", "a:b", "--", "python", "-V")
    assert (outcome.status, "has a colon" in outcome.stderr) == (2, True)


@pytest.mark.parametrize("source", ["#" * 2**25, "x = " + "-" * 10**6 + "1"], ids=["large", "deep"])
def test_huge_workload_is_refused(tool, source):
    tool.workload.write_text(source)
    outcome = tool.measure("grid", "--pkg", "slug=1")
    assert (outcome.status, "cannot read the workload" in outcome.stderr) == (2, True)


def test_ctrl_c_during_the_first_imports(tmp_path):
    (tmp_path / "typer.py").write_text("raise KeyboardInterrupt")
    variables = {**os.environ, "PYTHONPATH": f"{tmp_path}:{CHECKOUT}"}
    done = subprocess.run([sys.executable, "-m", "wheelbisect"], env=variables, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_cancelled_action_publishes_what_is_known(tool):
    write_slugs(tool.wheelhouse, ["pass", "open('waiting', 'w'); time.sleep(1000)"])
    inputs = {"COMMAND": "grid", "FAIL_ON": "never"}
    inputs["ARGS"] = "--no-index --find-links wheels --device cpu --workload job.py --pkg slug=1"
    variables = {f"INPUT_{name}": value for name, value in inputs.items()}
    variables |= {"GITHUB_OUTPUT": "outputs", "GITHUB_STEP_SUMMARY": "summary"}
    variables |= {"RUNNER_TEMP": str(tool.folder), "PYTHONPATH": str(CHECKOUT)}
    command = [sys.executable, CHECKOUT / "action/run.py"]
    how = {"cwd": tool.folder, "env": os.environ | variables, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **how) as step:
        wait_until((tool.folder / "waiting").exists, step)
        step.send_signal(signal.SIGINT)
        assert b"Traceback" not in step.communicate()[1]
    assert step.returncode == 130
    assert "Interrupted" in (tool.folder / "summary").read_text()


def test_full_disk_leaves_the_old_report(tmp_path, monkeypatch):
    def fill(path, content):
        path.open("wb").close()
        raise OSError(errno.ENOSPC, "No space left on device")

    (report := tmp_path / "report.md").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(wheelbisect.IncompleteRunError):
        wheelbisect.load(STORED, markdown=report)
    assert [file.read_text() for file in tmp_path.glob("*report*")] == ["old"]


def test_package_with_no_job_is_warned_of_before_anything_is_fetched(tool):
    outcome = tool.run("plan", "--pkg", "tqdm=4", "--no-index", "--cache-dir", tool.cache)
    assert outcome.stderr.startswith("warning: no job was given")
    assert "do not use tqdm" in outcome.stderr


def test_watch_with_nothing_newer_fails_only_if_asked(tool):
    write_slugs(tool.wheelhouse, ["pass"])
    watch = "grid", "--pass-fail", "--pkg", "slug>1.0", "--baseline", "1.0", "--fail-on"
    assert tool.measure(*watch, " Regression").status == 0
    assert tool.measure(*watch, "inconclusive").status == 2
    for verdict, status in (("regression", 1), ("never", 0)):
        assert tool.run("report", STORED, "--fail-on", verdict).status == status


def test_help_opens_with_examples_and_groups_its_options(tool):
    text = tool.run("bisect", "--help").stdout
    places = [text.index(part) for part in ("Examples:", "What varies:", "--cudnn R", "The job:")]
    assert places == sorted(places)
    assert "list[" not in text
