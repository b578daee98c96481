"""A fault of the network or the disk stops the run, and is never a cell's status."""

import errno
import os
import shutil
import signal
import subprocess
import threading

import pytest

from tests.support.server import closed_port, serve_index
from tests.support.tool import finish, processes_in, wait_until
from tests.support.wheels import FAST, SLOW, write_slugs, write_wheel
from wheelbisect.config.settings import read_config
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import CommandRunner, UvInstaller, VirtualenvInstaller
from wheelbisect.errors import CannotRunError
from wheelbisect.packages.index import network
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.range_plan import open_plan
from wheelbisect.packages.target import Target
from wheelbisect.progress import Silent
from wheelbisect.system import disk

pytestmark = pytest.mark.slow


@pytest.fixture
def build(tool, monkeypatch):
    """Plans and builds slug 1.0, with no pause between tries. `then` runs between the two."""
    write_slugs(tool.wheelhouse, [FAST])
    monkeypatch.setattr(network, "PAUSES", (0, 0))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("PIP_RETRIES", "0")

    def run(index, installer="uv", then=lambda: None, versions="1"):
        options = {"pkg": f"slug={versions}", "workload": tool.workload, "cache-dir": tool.cache}
        config = read_config({key: [str(word)] for key, word in options.items()})
        with open_plan(config, sources := Sources((index,), ()), Target(), Silent()) as plan:
            recipe = plan.recipe(plan.cells[0])
            assert recipe.status == "ok", recipe.detail
            then()
            pip = VirtualenvInstaller(sources, tool.cache, Silent())
            chosen = UvInstaller(plan.uv, Silent()) if installer == "uv" else pip
            cache = EnvironmentCache(tool.cache, chosen, plan.toolchain.python)
            return cache.get(recipe.wheels.values())

    return run


class Faults:
    """Hits so many requests of one stage."""

    def __init__(self, stage, fault, times=1000):
        self.stage, self.fault, self.times, self.hits = stage, fault, times, 0
        self.planned = False

    def end_planning(self):
        self.planned = True

    def __call__(self, path, agent):
        stage = "build" if self.planned else "resolve" if "uv/" in agent else "list"
        applies = self.fault != "cut" or path.endswith(".whl")
        self.hits += (hit := applies and stage == self.stage and self.hits < self.times)
        return hit and self.fault


LASTING = [
    *((stage, fault, "uv") for stage in ("list", "resolve", "build") for fault in (401, 429, 503)),
    *(("resolve", "cut", "uv"), ("build", "cut", "uv"), ("build", 401, "virtualenv")),
]


@pytest.mark.parametrize(("stage", "fault", "installer"), LASTING)
def test_a_lasting_fault_is_a_network_fault(tool, build, stage, fault, installer):
    faults = Faults(stage, fault)
    with (
        serve_index(tool.wheelhouse, faults=faults) as index,
        pytest.raises(network.NetworkError) as error,
    ):
        build(index, installer, faults.end_planning)
    assert ("credentials" in error.value.tip) == (fault == 401)
    assert fault == 401 or faults.hits >= 3


@pytest.mark.parametrize(
    ("stage", "fault"), [("list", 429), ("resolve", 502), ("build", 503), ("build", "cut")]
)
def test_a_passing_fault_is_tried_again(tool, build, stage, fault):
    faults = Faults(stage, fault, times=2)
    with serve_index(tool.wheelhouse, faults=faults) as index:
        environment = build(index, then=faults.end_planning)
    assert (faults.hits, (environment.site_packages / "slug.py").exists()) == (2, True)


def test_a_refused_connection_is_a_network_fault(build):
    with pytest.raises(network.NetworkError, match="refused"):
        build(f"http://127.0.0.1:{closed_port()}/simple")


def test_a_warm_run_with_exact_versions_asks_the_index_nothing(tool, build):
    asked = []
    with serve_index(tool.wheelhouse, faults=lambda path, agent: asked.append(path)) as index:
        first = build(index, versions="1.0")
        assert asked
        asked.clear()
        assert (build(index, versions="1.0"), asked) == (first, [])
        build(index, versions="1")
        assert asked


def test_an_environment_that_a_kill_left_half_built_is_built_again(tool):
    write_slugs(tool.wheelhouse, [FAST])
    reached, killed = threading.Event(), threading.Event()

    def stall(path, agent):
        if any(tool.cache.glob("envs/*/pyvenv.cfg")) and not reached.is_set():
            reached.set()
            killed.wait(120)
            return 503
        return None

    with serve_index(tool.wheelhouse, faults=stall) as index:
        command = ["grid", "--pkg", "slug=1", "--index-url", index, "--cache-dir", tool.cache]
        command += ["--workload", tool.workload, "--device", "cpu", "--format", "json"]
        process = tool.start(*command)
        wait_until(reached.is_set, process)
        process.send_signal(signal.SIGKILL)
        finish(process)
        wait_until(lambda: not processes_in(tool.folder))
        killed.set()
        assert tool.run(*command, "--resume").statuses == {"1.0": "ok"}


@pytest.fixture
def small_disk(tool):
    """The cache is a file system of its own. The value resizes it."""
    tool.cache.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", tool.cache]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("it needs the right to mount a tmpfs")
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", tool.cache])
    subprocess.run(["umount", "--lazy", tool.cache], check=True)


def test_too_little_room_is_seen_before_building(tool, small_disk):
    write_wheel(tool.wheelhouse, "slug", "1.0", {"slug.py": "", "big": bytes(140 * 2**20)})
    outcome = tool.measure("grid", "--pkg", "slug=1")
    assert (outcome.status, "environments need 156 MiB" in outcome.stderr) == (4, True)
    assert not any(tool.cache.glob("envs/*/"))


def test_a_disk_that_fills_up_leaves_a_run_that_resumes(tool, small_disk):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    tool.workload.write_text("""
import os, slug
def bench_work():
    started = os.open("started", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.write(started, b".")
    if os.lseek(started, 0, os.SEEK_CUR) == 5:  # the size may count a neighbour's mark too
        open("cache/filler", "wb").write(bytes(200 * 2**20))
    return slug.work
""")
    full = tool.measure("grid", "--pkg", "slug=1")
    assert (full.status, "--resume" in full.stderr, "is full" in full.stderr) == (4, True, True)
    small_disk("400m")
    resuming = tool.resuming_after(4)
    outcome = tool.measure("grid", "--pkg", "slug=1", "--resume")
    assert resuming in outcome.stderr
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.1")}
    assert not any(cell["cases"]["work"]["flaky"] for cell in outcome.json["cells"])


def test_an_installer_that_runs_out_of_room_blames_no_wheel():
    said = f"error: Failed to extract slug-1.0.dist-info: {os.strerror(errno.ENOSPC)}"
    with pytest.raises(CannotRunError, match="disk filled up") as error:
        CommandRunner(Silent()).run(["sh", "-c", 'echo "$0"; exit 1', said], os.environ)
    assert error.value.tip == disk.FULL_DISK_TIP


def test_a_cache_that_cannot_hardlink_is_warned_of(tool, small_disk):
    write_slugs(tool.wheelhouse, [FAST])
    (tool.folder / "elsewhere").mkdir()
    (tool.cache / "uv").symlink_to(tool.folder / "elsewhere")
    outcome = tool.measure("grid", "--pkg", "slug=1")
    assert (outcome.statuses, disk.NO_HARDLINKS in outcome.stderr) == ({"1.0": "ok"}, True)
