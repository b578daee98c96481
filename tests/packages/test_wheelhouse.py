import json
import random
import sys

import pytest

from tests.support import cudnn
from tests.support.server import serve_index
from tests.support.wheels import FAST, SLOW, write_slugs, write_torch, write_wheel

pytestmark = pytest.mark.slow

OFFLINE = ["--no-index", "--find-links", "house", "--cache-dir", "empty"]
JOB = ["--workload", "job.py", "--device", "cpu", "--threshold", "60%", "--format", "json"]
BIG = "slug-1.0-py3-none-any.whl"


def fetch(tool, index, *options, **variables):
    return tool.run("fetch", "--dest", "house", "--index-url", index, *options, **variables)


def write_big(tool):
    return write_wheel(tool.wheelhouse, "slug", "1.0", {"data": random.Random(0).randbytes(10**6)})


def test_the_offline_run_has_the_same_cells_and_knows_what_lies_between(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST, "uninstallable", SLOW])
    write_wheel(tool.wheelhouse, "helper", "2.0", requires=["inner"])
    write_wheel(tool.wheelhouse, "inner", "3.0")
    options = [*JOB, "--pkg", "slug=1.0,1.2,1.3", "--with", "helper"]
    with serve_index(tool.wheelhouse, credentials="me:hunter22") as index:
        fetched = fetch(tool, index, *options)
    assert "hunter22" not in fetched.stdout + fetched.stderr
    offline = tool.run("grid", *OFFLINE, *options)
    assert (
        offline.statuses == fetched.statuses == {"1.0": "ok", "1.2": "uninstallable", "1.3": "ok"}
    )
    assert offline.json["fixed"] == fetched.json["fixed"] == {"helper": "2.0", "inner": "3.0"}
    assert offline.json["findings"][0]["untested"] == ["1.1", "1.2"]
    assert not any("No index was read" in note for note in offline.json["notes"])


def test_a_release_that_was_yanked_stays_so(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST, FAST])
    with serve_index(tool.wheelhouse, yanked=["1.1"]) as index:
        assert fetch(tool, index, *JOB, "--pkg", "slug=1.0,1.1,1.2").status == 0
    offline = tool.run("plan", *OFFLINE, *JOB, "--pkg", "slug=1")
    assert offline.json["axes"] == {"slug": ["1.0", "1.2"]}


def test_torch_is_held_offline_although_its_own_cudnn_was_not_fetched(tool):
    for version in ("9.1.0.70", "9.5.1.17", "9.6.0.74"):
        write_wheel(tool.wheelhouse, "nvidia-cudnn-cu12", version)
    write_torch(tool.wheelhouse, "2.7.0", "9.5.1.17")
    write_wheel(tool.wheelhouse, "vision", "1.0", requires=["torch"])
    options = [*JOB, "--cudnn", "9.1,9.6", "--with", "vision"]
    with serve_index(tool.wheelhouse) as index:
        fetched = fetch(tool, index, *options).json
    assert not any("9.5.1.17" in name for name in fetched["wheels"])
    assert "version check is skipped" in fetched["cells"][0]["caveat"]
    assert tool.run("plan", *OFFLINE, *options).json["cells"] == fetched["cells"]


def test_the_libraries_between_two_torch_releases_come_too(tool):
    for version in ("9.1.0.70", "9.3.0.75", "9.5.1.17", "9.6.0.74"):
        write_wheel(tool.wheelhouse, "nvidia-cudnn-cu12", version)
    write_torch(tool.wheelhouse, "2.6.0", "9.1.0.70")
    write_torch(tool.wheelhouse, "2.7.0", "9.5.1.17")
    with serve_index(tool.wheelhouse) as index:
        wheels = fetch(tool, index, *JOB, "--torch", "2.6..2.7").json["wheels"]
    versions = [name.split("-")[1] for name in wheels if "cudnn" in name]
    assert versions == ["9.1.0.70", "9.3.0.75", "9.5.1.17"]


@pytest.mark.parametrize(("ranges", "kept"), [(True, 600_000), (False, 0)])
def test_a_cut_download_goes_on_where_it_stopped(tool, ranges, kept):
    wheel = write_big(tool)
    with serve_index(tool.wheelhouse, ranges=ranges, cut={BIG: 600_000}) as index:
        sizes = [fetch(tool, index, *JOB, "--pkg", "slug=1").json["download_bytes"] for _ in "12"]
    assert sizes == [600_000 + wheel.stat().st_size - kept, 0]
    assert (tool.folder / "house" / BIG).read_bytes() == wheel.read_bytes()


def test_an_interrupted_fetch_goes_on_where_it_stopped(tool):
    content = write_big(tool).read_bytes()
    (tool.folder / "house").mkdir()
    (tool.folder / "house" / f"{BIG}.part").write_bytes(content[:600_000])
    with serve_index(tool.wheelhouse) as index:
        fetched = fetch(tool, index, *JOB, "--pkg", "slug=1").json
    assert fetched["download_bytes"] == len(content) - 600_000


@pytest.mark.parametrize(
    ("name", "size"), [(f"{BIG}.part", 1000), (f"{BIG}.part", 2 * 10**6), (BIG, 1000)]
)
def test_a_damaged_file_is_fetched_again(tool, name, size):
    wheel = write_big(tool)
    (tool.folder / "house").mkdir()
    (tool.folder / "house" / name).write_bytes(b"x" * size)
    with serve_index(tool.wheelhouse) as index:
        assert fetch(tool, index, *JOB, "--pkg", "slug=1").status == 0
    assert (tool.folder / "house" / BIG).read_bytes() == wheel.read_bytes()


@cudnn.needs_compiler
def test_torch_python_and_platform_fit_the_target(tool, gpu):
    report = tool.run("doctor", "--json", **gpu, FAKE_SM="61").json
    other = f"3{sys.version_info.minor + 1}"
    report |= {"python": f"3.{other[1:]}.1"}
    report["cpu"]["machine"], report["platform_tags"] = "aarch64", ["manylinux_2_28_aarch64"]
    (tool.folder / "host.json").write_text(json.dumps(report))
    tag = f"cp{other}-cp{other}-manylinux_2_28_aarch64"
    for each in ("py3-none-manylinux_2_17_x86_64", "py3-none-manylinux_2_28_aarch64"):
        write_wheel(tool.wheelhouse, "nvidia-cudnn-cu12", "9.10.2.21", tag=each)
    write_torch(tool.wheelhouse, "2.7.0", "9.5.1.17", "12.6", tag=tag)
    write_torch(
        tool.wheelhouse, "2.7.1", "9.5.1.17", "12.6", tag="cp39-cp39-manylinux_2_28_aarch64"
    )
    write_torch(tool.wheelhouse, "2.8.0", "9.10.2.21", "12.8", tag=tag)  # too new for the card
    with serve_index(tool.wheelhouse) as index:
        outcome = fetch(tool, index, "--cudnn", "9.10", "--target", "host.json", "--format", "json")
    assert outcome.json["wheels"] == [
        "nvidia_cuda_runtime_cu12-12.6.1-py3-none-any.whl",
        "nvidia_cudnn_cu12-9.10.2.21-py3-none-manylinux_2_28_aarch64.whl",
        f"torch-2.7.0-{tag}.whl",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Add --dest DIR"),
        ("--dest job.py", "is a file"),
        ("--dest house --target job.py", "is no machine report"),
        ("--dest house --target gone.json", "cannot read the machine report"),
        ("--dest house --target newer.json", "has the newer format 99"),
        ("--dest house --target newer.json --base .", "not on the --target"),
    ],
)
def test_bad_input(tool, options, message):
    (tool.folder / "newer.json").write_text('{"format": 99}')
    outcome = tool.measure("fetch", "--pkg", "slug=1", *options.split())
    assert (outcome.status, message in outcome.stderr) == (2, True), outcome.stderr
    assert not (tool.folder / "house").exists()
