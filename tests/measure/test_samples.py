"""What one sample measures, and what a bad case costs."""

from pathlib import Path

import pytest

from tests.support.wheels import FAST, write_slugs


@pytest.fixture
def run_cases(tool):
    def run(source, *options, **variables):
        write_slugs(tool.wheelhouse, [FAST])
        tool.workload.write_text(f"import os, subprocess, sys, time, unittest, slug\n{source}")
        return tool.measure("grid", "--pkg", "slug=1", *options, **variables)

    return run


def cases_of(outcome):
    return outcome.json["cells"][0]["cases"]


def test_a_bad_case_costs_that_case_alone(run_cases):
    source = """
def bench_raises(): raise ValueError("no such shape")
def bench_first(): return slug.work
def bench_aborts(): return os.abort
def bench_exits(): return lambda: os._exit(0)
def bench_hangs(): return lambda: time.sleep(1000)
def bench_allocates(): return lambda: bytearray(2**60)
def bench_forgets(): slug.work()
def bench_skips(): raise unittest.SkipTest("no bf16")
def bench_floods(): return lambda: print("x" * 10**6)
def bench_last(): return slug.work
"""
    outcome = run_cases(source, "--timeout", "6")
    cases = cases_of(outcome)
    assert {name: case["status"] for name, case in cases.items()} == {
        **dict.fromkeys(["first", "floods", "last"], "ok"),
        **dict.fromkeys(["raises", "aborts", "exits", "forgets"], "crashed"),
        **{"hangs": "timeout", "allocates": "out-of-memory", "skips": "skipped"},
    }
    assert cases["raises"]["detail"] == "ValueError: no such shape"
    assert set(cases["last"]["metrics"]) == {"steady", "first", "cold", "memory"}
    assert (outcome.status, outcome.statuses) == (0, {"1.0": "ok"})


def test_cold_has_empty_jit_caches_and_first_has_filled_ones(run_cases, tmp_path):
    source = """
def bench_compiles():
    kernel = os.path.join(os.environ["CUDA_CACHE_PATH"], "kernel")
    def call():
        with open(os.environ["CALLS"], "a") as calls:
            calls.write("" if os.path.exists(kernel) else "compiled ")
        if not os.path.exists(kernel):
            time.sleep(2)
            open(kernel, "w").close()
    return call
"""
    calls = tmp_path / "calls"
    outcome = run_cases(source, CUDA_CACHE_PATH=str(tmp_path), CALLS=str(calls))
    metrics = cases_of(outcome)["compiles"]["metrics"]
    assert metrics["cold"]["median"] >= 2 > metrics["first"]["median"]
    assert len(calls.read_text().split()) == 1 + metrics["cold"]["samples"]
    assert not (tmp_path / "kernel").exists()


def test_lazy_results_are_timed_and_memory_is_each_cases_own(run_cases):
    source = """
def bench_big(): return lambda: b"x" * 60 * 2**20
def bench_lazy(): return lambda: ({"segments": (time.sleep(0.03) for _ in range(2))}, "info")
"""
    cases = cases_of(run_cases(source))
    assert cases["lazy"]["metrics"]["steady"]["median"] >= 0.06
    assert cases["big"]["metrics"]["memory"]["median"] > 55 * 2**20
    assert cases["lazy"]["metrics"]["memory"]["median"] < 20 * 2**20


def test_workload_gets_its_device_params_helpers_and_variables(run_cases, tool):
    (tool.folder / "timing.py").write_text("HELPER = True")  # also the name of a worker module
    source = """
import timing
def bench_a(device, size=1):
    assert (device, size, os.environ["MINE"], timing.HELPER) == ("cpu", 7, "kept", True)
    return slug.work
"""
    assert cases_of(run_cases(source, "--param", "size=7", MINE="kept"))["a"]["status"] == "ok"


def test_pythonpath_cannot_shadow_the_axis(run_cases, tool):
    (shadow := tool.folder / "shadow").mkdir()
    (shadow / "slug.py").write_text("def work(): raise SystemExit")
    path = f"{Path(__file__).parents[2]}:{shadow}"
    assert run_cases("def bench_a(): return slug.work", PYTHONPATH=path).statuses == {"1.0": "ok"}


def test_axis_imported_from_elsewhere_is_void(run_cases, tool):
    (tool.folder / "slug.py").write_text("def work(): pass")
    source = "del sys.modules['slug']; sys.path.insert(0, '.'); import slug\n"
    outcome = run_cases(source + "def bench_a(): return slug.work")
    assert (outcome.status, outcome.statuses) == (4, {"1.0": "wrong-library"})


def test_children_do_not_outlive_their_sample(run_cases, tmp_path):
    source = """
def bench_spawns():
    with open(os.environ["PIDS"], "a") as pids:
        print(subprocess.Popen(["sleep", "1000"]).pid, file=pids)
    return slug.work
"""
    assert run_cases(source, PIDS=str(tmp_path / "pids")).status == 0
    states = [Path(f"/proc/{pid}/stat") for pid in (tmp_path / "pids").read_text().split()]
    assert states
    assert all(not state.exists() or state.read_text().split()[2] == "Z" for state in states)


def test_secret_in_a_crash_reaches_no_file(run_cases, tool):
    outcome = run_cases(
        "raise KeyError(os.environ['HF_TOKEN'])\ndef bench_a(): ...", HF_TOKEN="hf_abc123"
    )
    assert outcome.status == 4
    assert "KeyError" in outcome.stderr
    kept = [path.read_text() for path in tool.cache.glob("runs/**/*") if path.is_file()]
    assert any("Traceback" in text for text in kept)
    assert "hf_abc123" not in "".join([*kept, outcome.stdout, outcome.stderr])
