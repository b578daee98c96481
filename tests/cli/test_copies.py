import pytest

from tests.support import cudnn
from tests.support.server import closed_port
from tests.support.venvs import make_venv
from tests.support.wheels import SLOW

pytestmark = cudnn.needs_compiler
PACKAGE = "nvidia-cudnn-cu12"


@pytest.fixture
def system(tool):
    tool.workload.write_text(cudnn.WORKLOAD)
    return {"LD_LIBRARY_PATH": str(cudnn.install_system_cudnn(tool.folder / "usr", "9.5.1"))}


def test_copies_sort_by_their_own_version_and_are_never_pinned(tool, system):
    cudnn.compile_cudnn(tool.folder / "cudnn-old/lib", "9.3.0")
    cudnn.write_cudnn(tool.wheelhouse, "9.4.0.58")
    cudnn.write_cudnn(tool.wheelhouse, "9.7.1.26", seconds=SLOW)
    outcome = tool.measure("grid", "--cudnn", "System, ./cudnn-old,9.4..9.7", **system)
    result = outcome.json
    assert result["axes"] == {PACKAGE: ["9.3.0+cudnn.old", "9.4.0.58", "9.5.1+system", "9.7.1.26"]}
    loaded = [cell["loaded"][PACKAGE]["version"] for cell in result["cells"]]
    assert loaded == ["9.3.0", "9.4.0", "9.5.1", "9.7.1"]
    assert outcome.boundaries == {(PACKAGE, "slower", "9.5.1+system", "9.7.1.26")}
    assert result["pins"] == [f"{PACKAGE}>=9.4.0.58,<9.7.1.26"]


def test_the_system_and_the_base_are_compared_with_no_index_in_reach(tool, system):
    cudnn.write_cudnn(tool.wheelhouse, "9.7.1.26", seconds=SLOW)
    make_venv(tool.folder / "base", *tool.wheelhouse.iterdir())
    options = ["--workload", "job.py:convolve", "--device", "cpu", "--threshold", "60%"]
    options += ["--index-url", f"http://127.0.0.1:{closed_port()}/simple", "--format", "json"]
    outcome = tool.run("grid", "--base", "base", "--cudnn", "system,9.7", *options, **system)
    assert (outcome.json["verdict"], outcome.json["pins"]) == ("regression", [])
    assert outcome.boundaries == {(PACKAGE, "slower", "9.5.1+system", "9.7.1.26")}
    assert any("No index was read" in note for note in outcome.json["notes"])


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        (["--cudnn", "./wheels"], "holds no cuDNN"),
        (["--cudnn", "./nowhere"], "is no folder"),
        (["--cudnn", "./broken"], "cannot load the cuDNN"),
        (["--pkg", "slug=system"], "Only cuDNN, cuBLAS and NCCL"),
    ],
)
def test_a_place_without_the_library_is_refused(tool, axis, message):
    (tool.folder / "broken").mkdir()
    (tool.folder / "broken/libcudnn.so.9").write_text("cut short")
    outcome = tool.measure("plan", *axis)
    assert (outcome.status, message in outcome.stderr) == (2, True), outcome.stderr
