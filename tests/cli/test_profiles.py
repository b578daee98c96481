"""What changed at a boundary, on a faked GPU."""

import pytest

from tests.support.cudnn import needs_compiler
from tests.support.cupti import write_cupti
from tests.support.wheels import FAST, SLOW, write_slugs

pytestmark = needs_compiler
LAUNCH = "from kernels import launch; "


@pytest.fixture(autouse=True)
def profiling(tool):
    tool.profiles = True


def profile(tool, gpu, *options):
    write_cupti(tool.wheelhouse)
    options = ("--pkg", "slug=1", "--with", "kernels", "--device", "cuda", *options)
    findings = tool.measure("grid", "--markdown", "r.md", *options, **gpu).json["findings"]
    return findings[0]["profile"], (tool.folder / "r.md").read_text()


def test_kernels_that_appeared_vanished_and_slowed(tool, gpu):
    old = LAUNCH + "launch(b'tile_256', 2000); launch(b'_Z4gemmi', 1000); launch(b'same', 500)"
    new = LAUNCH + "launch(b'tile_128', 40000); launch(b'_Z4gemmi', 20000); launch(b'same', 500)"
    write_slugs(tool.wheelhouse, [old, new])
    found, report = profile(tool, gpu)
    assert found["gpu_seconds"] == [0.0035, 0.0605]
    assert [tuple(shift.values()) for shift in found["kernels"]] == [
        ("tile_128", None, 0.04),
        ("gemm(int)", 0.001, 0.02),
        ("tile_256", 0.002, None),
    ]
    assert found["where"] in ("gpu", "both")  # a busy machine adds to the host's part
    assert "| `tile_256` | kernel | vanished | 2 ms |  |" in report


def test_whole_process_whose_time_went_to_the_host(tool, gpu):
    kernel = LAUNCH + "launch(b'same', 1000); "
    write_slugs(
        tool.wheelhouse, [kernel + "print('took 1')", kernel + "time.sleep(0.4); print('took 9')"]
    )
    found, report = profile(
        tool, gpu, "--metric", r"took (\d)", "--", "python", "-c", "import slug; slug.work()"
    )
    assert (found["gpu_seconds"], found["kernels"]) == ([0.001, 0.001], [])
    assert (found["where"], found["functions"][0]["name"]) == ("host", "slug.work")
    assert "slug.work(), 1 call" in report
    assert "ms when traced, " in report


@pytest.mark.parametrize(
    ("behaviours", "options", "said"),
    [
        ([FAST, SLOW], [], "kernels could not be listed: the profiled process launched none"),
        ([FAST, "os.abort()"], [], "not profiled, since it fails outside any call into a package"),
        (["return 1", "return 2"], ["--no-profile"], "not profiled, since --no-profile was given"),
        (
            ["print('took 1', flush=True)", "print('took 9', flush=True)"],
            [
                "--metric",
                r"took (\d)",
                "--",
                "python",
                "-c",
                "import slug; slug.work(); slug.os._exit(0)",
            ],
            "not profiled, since no Python process of the job ran its exit handlers",
        ),
    ],
)
def test_job_that_cannot_be_profiled_says_why(tool, gpu, behaviours, options, said):
    write_slugs(tool.wheelhouse, behaviours)
    found, report = profile(tool, gpu, *options)
    assert said in report
    assert found["where"] is None
