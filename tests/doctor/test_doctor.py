import json
import platform

import pytest

from tests.support import cudnn
from tests.support.venvs import make_venv
from tests.support.wheels import write_torch
from wheelbisect.config.settings import read_config
from wheelbisect.doctor.preflight import check_disk

pytestmark = cudnn.needs_compiler
GIB = 2**30


def said(outcome, status, subject):
    checks = (c for c in outcome.json["checks"] if (c["status"], c["subject"]) == (status, subject))
    return " ".join(f"{check['message']} {check['tip']}" for check in checks)


def test_machine_report(tool, gpu):
    outcome = tool.run("doctor", "--json", "--cudnn", "9.1..9.7", **gpu)
    report = outcome.json
    assert (outcome.status, report["can_run"]) == (0, True)
    assert report["gpu"] == {"name": "Fake card", "sm": 90, "memory_bytes": 8 * GIB, "visible": 1}
    assert report["driver"] == {"version": "1.2.3", "cuda": 13}
    assert report["cpu"]["cores"] > 0 and report["memory_bytes"] > 0
    assert report["os"]["kernel"] == platform.release()
    assert "cuDNN 9.1 to 9.7 can run" in said(outcome, "ok", "range")
    assert not said(outcome, "warning", "range")
    beside = tool.run("doctor", "--json", "host.json", **gpu)
    assert beside.stdout.startswith("This machine can run it.")
    assert json.loads((tool.folder / "host.json").read_text())["gpu"] == report["gpu"]


@pytest.mark.parametrize(
    ("machine", "options", "status", "subject", "words"),
    [
        ({"FAKE_CUDA": "11"}, "", "error", "driver", "to 525 or later"),
        ({"FAKE_CUDA": "12"}, "--cudnn 9.19 --cuda 13", "error", "driver", "to 580 or later"),
        ({"FAKE_CUDA": "12"}, "--torch 2.11..2.12", "error", "range", "to 580 or later"),
        ({"FAKE_CUDA": "12"}, "--cublas 13.1", "error", "range", "it needs CUDA 13"),
        ({"FAKE_SM": "35"}, "", "error", "range", "needs sm_50 or newer"),
        ({"FAKE_SM": "61"}, "--torch 2.8.0", "error", "range", "needs sm_70 or newer"),
        ({"FAKE_SM": "61"}, "--torch 2.6..2.9", "warning", "range", "2.8 to 2.9 cannot run"),
        ({"FAKE_SM": "70"}, "--cudnn 9.14.0.64", "error", "range", "need sm_75 or newer"),
        ({"FAKE_SM": "70"}, "--cudnn 9.9..9.12", "warning", "range", "9.11 to 9.12 cannot run"),
        ({"FAKE_SM": "120"}, "--torch 2.5..2.7", "error", "range", "no kernels past sm_90"),
        ({"FAKE_SM": "120"}, "--with torch==2.6.0", "error", "range", "torch 2.8 or later"),
        ({"FAKE_SM": "120"}, "--cudnn 9.1..9.7", "warning", "range", "than cuDNN 9.1 to 9.6"),
        ({"FAKE_SM": "120"}, "--cudnn 9.7", "warning", "range", "9.7 needs an old torch"),
        ({"FAKE_SM": "120"}, "--cudnn 8.9", "error", "range", "needs cuDNN 9"),
        ({"FAKE_MIB": "1024"}, "", "error", "memory", "Use a larger card"),
        ({"FAKE_MIB": "1024"}, "--workload job.py", "warning", "memory", "only 1.0 GiB"),
        ({"FAKE_USED_MIB": "8000", "FAKE_PID": "7"}, "", "error", "memory", "Stop the other"),
        ({"FAKE_PID": "4242"}, "", "warning", "processes", "(process 4242)"),
        ({"FAKE_BUSY": "80"}, "", "warning", "processes", "80% busy"),
        ({"FAKE_MEMORY_ERROR": "3"}, "", "ok", "gpu", "Fake card"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "", "error", "gpu", "hides every GPU"),
        ({}, "--device cuda:1", "error", "gpu", "there is no cuda:1"),
    ],
)
def test_cause(tool, gpu, machine, options, status, subject, words):
    outcome = tool.run("doctor", *options.split(), "--json", **gpu | machine)
    assert words in said(outcome, status, subject), outcome.json["checks"]
    assert outcome.status == (4 if status == "error" else 0)


def test_a_run_makes_the_same_checks_before_it_installs(tool, gpu):
    options = ["--cudnn", "9.1", "--no-index", "--cache-dir", tool.cache]
    outcome = tool.run("bisect", *options, **gpu, FAKE_MIB="1024")
    assert (outcome.status, "Use a larger card" in outcome.stderr) == (4, True)
    assert not tool.cache.exists()


@pytest.mark.parametrize(
    ("device", "free", "status"),
    [("cuda", 3, "error"), ("cuda", 8, "warning"), ("cuda", 50, "ok"), ("cpu", 0.01, "error")],
)
def test_disk(tmp_path, device, free, status):
    options = {"cudnn": ["9.1..9.7"], "cache-dir": [str(tmp_path)], "device": [device]}
    assert [check.status for check in check_disk(read_config(options), free * GIB)] == [status]


def test_a_bases_own_torch_is_the_one_that_must_fit(tool, gpu):
    write_torch(tool.wheelhouse, "2.11.0", "9.19.0.56", cuda="13.0")
    make_venv(tool.folder / "base", *tool.wheelhouse.glob("torch-*"))
    outcome = tool.run("doctor", "--base", "base", "--json", **gpu, FAKE_CUDA="12")
    assert "torch 2.11.0 needs CUDA 13" in said(outcome, "error", "range")


def test_copies_and_the_ones_that_a_base_really_loads(tool):
    """The system's sub-library has a longer name, so the wheel's own shim takes it."""
    cudnn.write_cudnn(tool.wheelhouse, "9.5.1.17")
    make_venv(tool.folder / "base", *tool.wheelhouse.iterdir())
    system = cudnn.install_system_cudnn(tool.folder / "usr", "9.5.1")
    options = ["--base", "base", "--device", "cpu", "--json"]
    outcome = tool.run("doctor", *options, LD_LIBRARY_PATH=str(system))
    copies = [c for c in outcome.json["copies"] if c["folder"].startswith(str(tool.folder))]
    assert [(c["version"], c["source"]) for c in copies] == [
        ("9.5.1", "a wheel"),
        ("9.5.1", "LD_LIBRARY_PATH"),
    ]
    assert "can shadow a venv's" in said(outcome, "warning", "libraries")
    assert "nvidia/cudnn/lib: libcudnn.so.9" in said(outcome, "ok", "base")
    assert f"{system}: libcudnn_ops.so.9.5.1" in said(outcome, "warning", "base")


def test_preloaded_copy(tool):
    file = cudnn.install_system_cudnn(tool.folder / "usr", "9.5.1") / "libcudnn.so.9"
    outcome = tool.run("doctor", "--device", "cpu", "--json", LD_PRELOAD=str(file))
    assert f"LD_PRELOAD puts {file}" in said(outcome, "warning", "libraries")
