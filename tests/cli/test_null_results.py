"""Runs on a faked GPU in which no release is to blame, and the report says why."""

import pytest

from tests.support import cudnn
from tests.support.wheels import SLOW, write_slugs, write_wheel

pytestmark = cudnn.needs_compiler
ON_GPU = ("--device", "cuda")


@pytest.mark.parametrize(("busy", "explained"), [(8, True), (90, False)])
def test_idle_gpu_is_explained(tool, gpu, busy, explained):
    write_slugs(tool.wheelhouse, [SLOW])
    result = tool.measure("grid", "--pkg", "slug=1", *ON_GPU, FAKE_BUSY=str(busy), **gpu).json
    assert result["gpu_busy"] == {"work": busy / 100}
    note = "The GPU was idle most of the time (work 92%). Such a job is launch-bound"
    assert any(each.startswith(note) for each in result["notes"]) == explained


def test_idle_gpu_of_a_whole_process_is_explained(tool, gpu):
    write_slugs(tool.wheelhouse, [0.5])
    tool.workload.write_text("import slug\nslug.work()")
    result = tool.measure("grid", "--pkg", "slug=1", *ON_GPU, FAKE_BUSY="20", **gpu).json
    assert result["gpu_busy"] == {"job": 0.2}


def test_job_that_never_calls_cudnn_is_explained(tool, gpu):
    for version in ("9.1.0.70", "9.5.1.17"):
        cudnn.write_cudnn(tool.wheelhouse, version)
    tool.workload.write_text("import ctypes\nctypes.CDLL('libcudnn.so.9')\nprint('took 1')")
    options = ["--cudnn", "9", "--metric", r"took (\d)", *ON_GPU]
    result = tool.measure("grid", *options, **gpu).json
    assert (result["verdict"], result["pins"]) == ("inconclusive", [])
    assert result["notes"][0].startswith("The cases did not use cuDNN: none of its kernels ran")


@pytest.mark.parametrize(("cards", "why"), [(1, "with one GPU it has"), (2, "none of its kernels")])
def test_nccl_with_one_gpu_is_explained(tool, gpu, cards, why):
    write_wheel(tool.wheelhouse, "nvidia-nccl-cu12", "2.21.5")
    tool.workload.write_text("print('took 1')")
    options = ["--nccl", "2", "--metric", r"took (\d)", *ON_GPU]
    result = tool.measure("grid", *options, FAKE_CARDS=str(cards), **gpu).json
    assert result["unused"] == ["nvidia-nccl-cu12"]
    assert result["notes"][0].startswith(f"The cases did not use NCCL: {why}")
