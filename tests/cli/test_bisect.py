"""Each shape of change, with made-up wheels in real environments."""

import pytest

from tests.support import cudnn
from tests.support.wheels import FAST, SLOW, write_slugs, write_torch

OOM = "raise MemoryError"


@pytest.mark.parametrize(
    ("behaviours", "expected", "pin"),
    [
        ([FAST] * 11 + [SLOW] * 5, [("slower", 10, 11)], ">=1.0,<1.11"),
        (
            [FAST] * 3 + ["os.abort()"] * 2 + [FAST] * 3,
            [("fails", 2, 3), ("fixed", 4, 5)],
            ">=1.0,<=1.7,!=1.3,!=1.4",
        ),
        ([FAST] * 3 + [OOM] * 2, [("fails", 2, 3)], ">=1.0,<1.3"),
        ([FAST] * 3 + ["uninstallable", SLOW, SLOW], [("slower", 2, 4)], ">=1.0,<1.3"),
    ],
    ids=["step", "crash", "memory", "broken neighbour"],
)
def test_shape(tool, behaviours, expected, pin):
    write_slugs(tool.wheelhouse, behaviours)
    outcome = tool.measure("bisect", "--pkg", "slug=1..")
    assert outcome.boundaries == {("slug", kind, f"1.{a}", f"1.{b}") for kind, a, b in expected}
    assert outcome.json["pins"] == [f"slug{pin}"]
    built = [path for path in tool.cache.glob("envs/*") if path.is_dir()]
    assert len(built) == sum(status != "uninstallable" for status in outcome.statuses.values())
    if len(behaviours) == 16:
        assert outcome.stderr.count("Confirming work on slug: 1.10 -> 1.11\n") == 1
        assert "Confirmed: slug 1.10 -> 1.11, work" in outcome.stderr


def test_hang(tool):
    write_slugs(tool.wheelhouse, [FAST, 1000])
    outcome = tool.measure("bisect", "--pkg", "slug=1..", "--timeout", "3")
    assert outcome.statuses == {"1.0": "ok", "1.1": "timeout"}
    assert outcome.boundaries == {("slug", "fails", "1.0", "1.1")}


def test_a_pair_of_two_axes(tool):
    slow = "snail.MINOR >= 2 and slug.MINOR >= 1"
    expected = {("snail", "1.2", "pair"), ("slug", "1.1", "pair")}
    for name in ("slug", "snail"):
        write_slugs(tool.wheelhouse, ["pass"] * 3, name)
    tool.workload.write_text(
        "import time, slug, snail\n"
        f"def bench_a(): return lambda: time.sleep({SLOW} if {slow} else {FAST})\n"
    )
    result = tool.measure("bisect", "--pkg", "slug=1..", "--pkg", "snail=1..").json
    steady = [finding for finding in result["findings"] if finding["metric"] == "steady"]
    assert {(f["package"], f["after"], f["cause"]) for f in steady} == expected
    assert sorted(result["pins"] + result["tested"]) == ["slug>=1.0,<=1.2", "snail>=1.0,<1.2"]
    assert len(result["pins"]) == len(expected)
    assert len(result["cells"]) < 9


@cudnn.needs_compiler
def test_cudnn_that_came_with_torch_is_blamed(tool):
    for version, seconds in {"9.1.0.70": FAST, "9.3.0.75": SLOW, "9.5.1.17": SLOW}.items():
        cudnn.write_cudnn(tool.wheelhouse, version, seconds)
    write_torch(tool.wheelhouse, "2.6.0", "9.1.0.70")
    write_torch(tool.wheelhouse, "2.7.0", "9.5.1.17")
    tool.workload.write_text(cudnn.WORKLOAD)
    outcome = tool.measure("bisect", "--torch", "2.6..2.7", "--skip", "job:idle", "--json", "r")
    assert outcome.boundaries == {("nvidia-cudnn-cu12", "slower", "9.1.0.70", "9.3.0.75")}
    assert outcome.json["pins"] == ["torch>=2.6.0,<2.7.0"]
