"""With no device named: the CPU where there is no card and nothing needs one."""

import json

import pynvml
import pytest

from tests.support.wheels import write_slugs
from wheelbisect.api import commands
from wheelbisect.config.options import RunOptions
from wheelbisect.progress import Silent
from wheelbisect.system.gpu import has_no_card
from wheelbisect.system.host import HostSystem

NO_LIBRARY, NO_MODULE = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED
CARD = {"sys/bus/pci/devices/0000:01:00.0/vendor": "0x10de\n"}
OTHER_CARD = {"sys/bus/pci/devices/0000:01:00.0/vendor": "0x8086\n"}
JOB = {"pkg": "slug=1", "workload": "job.py"}


@pytest.fixture
def is_on_cpu(tool, monkeypatch):
    def ask(options, command="grid", answer=NO_LIBRARY, files=OTHER_CARD):
        def start():
            raise pynvml.NVMLError(answer)

        for name, text in files.items():
            (tool.folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (tool.folder / "root" / name).write_text(text)
        monkeypatch.setattr(pynvml, "nvmlInit", start)
        monkeypatch.setattr(commands, "HostSystem", lambda: HostSystem(tool.folder / "root"))
        return not commands.read_request(command, RunOptions(**options), [], Silent()).config.gpus

    monkeypatch.chdir(tool.folder)
    return ask


@pytest.mark.parametrize(
    ("answer", "files", "expected"),
    [
        (NO_LIBRARY, OTHER_CARD, True),
        (NO_LIBRARY, {".dockerenv": ""}, True),
        (NO_MODULE, OTHER_CARD, True),
        (NO_MODULE, {}, False),
        (NO_LIBRARY, CARD, False),
        (NO_LIBRARY, CARD | {".dockerenv": ""}, False),
        (NO_LIBRARY, {"dev/nvidiactl": ""}, False),
        (NO_LIBRARY, OTHER_CARD | {"usr/lib/wsl/lib/libnvidia-ml.so.1": ""}, False),
        (pynvml.NVML_ERROR_NO_PERMISSION, {}, False),
    ],
)
def test_card_that_cannot_be_used_is_not_a_missing_one(is_on_cpu, answer, files, expected):
    assert is_on_cpu(JOB, answer=answer, files=files) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"device": "cuda"},
        {"gpus": "0"},
        {"executor": "slurm"},
        {"cudnn": "9.1"},
        {"pkg": "nvidia-cufft-cu12=11"},
        {"workload": "conv"},
        {"cuda": "12"},
        {"cpu_reference": True},
        {"env": "CUBLAS_WORKSPACE_CONFIG=:16:8,:4096:8"},
        *({"with_": name} for name in ("cupy-cuda12x", "jax[cuda12]", "onnxruntime-gpu")),
    ],
    ids=str,
)
def test_what_needs_a_gpu_keeps_it(is_on_cpu, options):
    assert not is_on_cpu(JOB | options)


def test_only_fetch_is_for_another_machine(is_on_cpu):
    names = ("grid", "bisect", "doctor", "plan", "fetch")
    assert [name for name in names if not is_on_cpu(JOB, name)] == ["fetch"]


@pytest.mark.parametrize(("line", "expected"), [("nvidia-nccl-cu12", True), ("cupy", False)])
def test_libraries_that_torch_brings_into_a_freeze_need_no_gpu(is_on_cpu, tool, line, expected):
    (tool.folder / "freeze.txt").write_text(f"torch==2.6.0\n{line}==2.0\n")
    assert is_on_cpu(JOB | {"with_requirements": "freeze.txt"}) == expected
    (tool.folder / "old.txt").write_text("torch==2.5.0\n")
    states = {"good": "old.txt", "bad": "freeze.txt", "workload": "job.py"}
    assert is_on_cpu(states) == expected


@pytest.mark.skipif(not has_no_card(HostSystem()), reason="needs a machine with no NVIDIA card")
def test_run_and_explain_use_the_cpu_and_say_so(tool):
    write_slugs(tool.wheelhouse, ["pass", "raise ValueError"])
    options = ["--pkg", "slug=1", "--workload", "job.py", "--cache-dir", tool.cache]
    options += ["--no-index", "--find-links", tool.wheelhouse]
    outputs = ["--json", "run.json", "--markdown", "run.md"]
    outcome = tool.run("bisect", *options, "--pass-fail", *outputs)
    assert "no NVIDIA card, so the job runs on the CPU" in outcome.stderr
    assert "no NVIDIA card, so the job ran on the CPU" in (tool.folder / "run.md").read_text()
    result = json.loads((tool.folder / "run.json").read_text())
    assert result["verdict"] == "regression"
    assert "--device cpu" in " ".join(result["reproduce"])
    assert tool.run("explain", "run.json", "--dest", "out").status == 0
    doctor = tool.run("doctor", *options)
    assert (doctor.status, "no NVIDIA card" in doctor.stdout) == (0, True)
    assert "no NVIDIA card" in tool.run("plan", *options).stderr
    assert tool.run("bisect", *options, "--pass-fail", "--check").status == 1
