import os

import pytest

TORCH = os.environ.get("WHEELBISECT_TEST_TORCH")
WORKLOADS = {"conv", "gemm", "transcribe", "allreduce"}


@pytest.mark.real_index
@pytest.mark.skipif(not TORCH, reason="set WHEELBISECT_TEST_TORCH to a CPU build, as 2.13.0+cpu")
def test_workloads_run_on_a_cpu_build_of_torch(tool):
    options = ["--device", "cpu", "--cache-dir", tool.cache, "--format", "json"]
    options += [f"--workload={name}" for name in sorted(WORKLOADS)]
    result = tool.run("grid", "--torch", TORCH, *options).json
    cases = result["cells"][0]["cases"]
    assert set(result["cases"].values()) == WORKLOADS
    assert cases.pop("square_tf32")["status"] == "skipped"
    assert set(cases) == set(result["cases"]) - {"square_tf32"}
    for name, case in cases.items():
        assert set(case["metrics"]) == {"steady", "first", "cold", "memory"}, (name, case)
    assert result["uncompared"] == {}
