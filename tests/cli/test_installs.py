"""Each printed way to install a pin is run, on a made-up torch that requires its own cuDNN."""

import pytest

from tests.support import cudnn
from tests.support.installs import run_install
from tests.support.wheels import write_torch

pytestmark = cudnn.needs_compiler
JOB = """
import ctypes
cudnn = ctypes.CDLL("libcudnn.so.9")
print("took", 1 if cudnn.cudnnConvolve() == {good} else 9)
"""
ASK = "from importlib.metadata import version as v; print(v('torch'), v('nvidia-cudnn-cu12'))"
FORCED, OTHER, OWN = "2.6.0 9.5.1.17", "2.7.1 9.5.1.17", "2.6.0 9.1.0.70"


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("9.5", {"uv": FORCED, "pip": FORCED, "torch": OTHER, "constraints": OTHER}),
        ("9.1", {"requirement": OWN, "constraints": OWN}),
    ],
)
def test_each_form_installs_the_pinned_release(tool, baseline, expected):
    for torch, version in {"2.6.0": "9.1.0.70", "2.7.1": "9.5.1.17", "2.9.1": "9.10.2.21"}.items():
        cudnn.write_cudnn(tool.wheelhouse, version)
        write_torch(tool.wheelhouse, torch, version)
    write_torch(tool.wheelhouse, "2.11.0", "9.5.1.17", "13.0")  # it would load another package
    tool.workload.write_text(JOB.format(good=baseline[2:]))
    options = ["--cudnn", "9", "--baseline", baseline, "--with", "torch"]
    result = tool.measure("grid", *options, "--metric", r"took (\d)", "--pins", "pins.txt").json
    assert (tool.folder / "pins.txt").read_text().splitlines()[-1:] == result["pins"]
    links = dict.fromkeys(["PIP_FIND_LINKS", "UV_FIND_LINKS"], str(tool.wheelhouse))
    found = {}
    for install in result["installs"]:
        (folder := tool.folder / install["form"]).mkdir()
        found[install["form"]] = run_install(
            install, folder, ASK, PIP_NO_INDEX="1", UV_OFFLINE="1", **links
        )
    assert found == expected


def test_pin_below_torchs_own_cudnn_comes_with_the_variable_that_torch_needs(tool):
    for version in ("9.1.0.70", "9.5.1.17"):
        cudnn.write_cudnn(tool.wheelhouse, version)
    write_torch(tool.wheelhouse, "2.7.1", "9.5.1.17")
    tool.workload.write_text(JOB.format(good=1))
    options = "--cudnn=9", "--with=torch", "--metric", r"took (\d)", "--markdown=r.md"
    assert tool.measure("grid", *options).json["verdict"] == "regression"
    opening, *_ = (tool.folder / "r.md").read_text().partition("<details>")
    assert "export PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK=1" in opening
