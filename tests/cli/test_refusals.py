"""A framework that turns a release down has found no fault in it."""

import pytest

from tests.support import cudnn
from tests.support.wheels import write_slugs
from wheelbisect.measure.workers.outcomes import version_refusal

JAX = (
    "Outdated cuDNN installation found.\nVersion JAX was built against: 90800\nInstalled version: 1"
)
FIGURE = ("--pkg", "slug=1..", "--metric", r"took (\d+)")


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (f"RuntimeError: {JAX}\nThe local", "Outdated cuDNN installation found; Version JAX was"),
        (
            "E0000 cuda_dnn.cc:522] Loaded runtime CuDNN library: 9.1.0 but source was compiled"
            " with: 9.3.0.  CuDNN library needs to have matching major version",
            "Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.3.0",
        ),
        (
            "RuntimeError: Library libcublas.so.12 is not found or cannot be loaded",
            "Library libcublas.so.12 is not found",
        ),
        ("ImportError: libcudnn.so.8: cannot open shared object file", "libcudnn.so.8: cannot"),
    ],
)
def test_version_checks_are_known_by_their_words(output, reason):
    assert version_refusal(output).startswith(reason)


@pytest.mark.parametrize(
    "output", ["cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", "libfoo.so: cannot open shared object"]
)
def test_other_errors_are_no_refusal(output):
    assert version_refusal(output) == ""


def test_refused_release_is_unsupported_and_no_finding(tool):
    write_slugs(tool.wheelhouse, [0, f"raise RuntimeError({JAX!r})", 0])
    tool.workload.write_text("import slug\nslug.work()\nprint('took 1')")
    outcome = tool.measure("grid", *FIGURE)
    assert outcome.statuses == {"1.0": "ok", "1.1": "unsupported", "1.2": "ok"}
    assert outcome.json["cells"][1]["detail"].startswith("Outdated cuDNN installation found")
    assert outcome.boundaries == set()


@cudnn.needs_compiler
def test_falling_back_to_the_cpu_is_not_a_slow_release(tool, gpu):
    warning = "print('Skipping registering GPU devices...\\ntook 50')"
    write_slugs(tool.wheelhouse, ["print('took 1')", warning])
    tool.workload.write_text("import slug\nslug.work()")
    outcome = tool.measure("grid", *FIGURE, "--device", "cuda", **gpu)
    assert outcome.statuses == {"1.0": "ok", "1.1": "unsupported"}
    assert outcome.json["cells"][1]["detail"].startswith("it fell back to the CPU")
    assert outcome.boundaries == set()
