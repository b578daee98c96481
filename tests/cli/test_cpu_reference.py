"""`--cpu-reference`, on a faked GPU."""

from tests.support import cudnn
from tests.support.wheels import write_slugs

pytestmark = cudnn.needs_compiler
OPTIONS = ("--pkg", "slug=1..", "--device", "cuda", "--cpu-reference")


def test_cells_that_are_slower_than_the_cpu_are_flagged(tool, gpu):
    write_slugs(tool.wheelhouse, [0, 0])
    tool.workload.write_text(
        "import os, slug\n"
        "print('took', [1, 30][slug.MINOR] if os.environ['CUDA_VISIBLE_DEVICES'] else 4)"
    )
    result = tool.measure("grid", *OPTIONS, "--metric", r"took (\d+)", **gpu).json
    figure = result["cpu_reference"]["job"]["metrics"]["wall"]
    assert (figure["median"], figure["gpu_slower"]) == (4, [{"slug": "1.1"}])
    assert "The GPU is slower than the CPU at job figure: 30 on 1.1" in result["notes"][0]


def test_case_gets_the_cpu_as_its_device_and_may_fail_there(tool, gpu):
    write_slugs(tool.wheelhouse, [0])
    tool.workload.write_text(
        "import time\n"
        "def bench_both(device):\n"
        "    return lambda: time.sleep(0.2 if device == 'cpu' else 0.001)\n"
        "def bench_gpu_only(device):\n"
        "    assert device == 'cuda', 'needs a GPU'\n"
        "    return lambda: time.sleep(0.001)\n"
    )
    result = tool.measure("grid", *OPTIONS, FAKE_BUSY="100", **gpu).json
    steady = result["cpu_reference"]["both"]["metrics"]["steady"]
    assert (steady["median"] >= 0.2, steady["gpu_slower"]) == (True, [])
    assert "gpu_only could not be timed on the CPU: AssertionError: needs a GPU" in result["notes"]
    assert result["cells"][0]["cases"]["gpu_only"]["status"] == "ok"


def test_run_on_the_cpu_says_that_it_needs_no_reference(tool):
    write_slugs(tool.wheelhouse, [0])
    result = tool.measure("grid", "--pkg", "slug=1", "--cpu-reference").json
    assert result["cpu_reference"] == {}
    assert "--cpu-reference was left out, since this run was on the CPU." in result["notes"]
