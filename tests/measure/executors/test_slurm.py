"""Against the real one-node Slurm that `.ci/slurm` starts."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import cudnn
from tests.support.replay import NAN, attention, write_calls, write_card
from tests.support.server import serve_index
from tests.support.tool import finish, wait_until
from tests.support.wheels import FAST, SLOW, write_slugs

pytestmark = pytest.mark.skipif(
    "WHEELBISECT_TEST_SLURM" not in os.environ, reason="see .ci/run for how to start a Slurm"
)
# The first process after each `stall` waits until it is killed.
WORKLOAD = """
import os, time, slug
def bench_work():
    assert "SLURM_JOB_ID" in os.environ
    if os.path.exists("stall"):
        open("stall", "w").write(os.environ["SLURM_JOB_ID"])
        os.rename("stall", "stalled")
        time.sleep(1000)
    return slug.work
"""


@pytest.fixture(autouse=True)
def cluster(monkeypatch):
    monkeypatch.setenv("SLURM_CONF", os.environ["WHEELBISECT_TEST_SLURM"])
    wait_until(is_up)  # CI installs it beside the first tests


def is_up():
    if not Path(os.environ["SLURM_CONF"]).exists():
        return False
    return subprocess.run(["sinfo"], capture_output=True).returncode == 0


def stall(tool, process):
    (tool.folder / "stall").touch()
    wait_until((stalled := tool.folder / "stalled").exists, process)
    job = stalled.read_text()
    stalled.unlink()
    return job


def live_jobs(tool):
    (run,) = tool.cache.glob("runs/*")
    return subprocess.check_output(["squeue", "-h", f"--name=wheelbisect-{run.name}"]).splitlines()


@cudnn.needs_compiler
def test_a_run_survives_a_cancelled_job_ctrl_c_and_a_kill(tool, gpu):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    tool.workload.write_text(WORKLOAD)
    with serve_index(tool.wheelhouse, credentials="me:hunter2secret") as index:
        command = ["grid", "--pkg", "slug=1", "--workload", tool.workload, "--index-url", index]
        command += ["--cache-dir", tool.cache, "--threshold", "60%", "--format", "json"]
        command += ["--executor", "slurm", "--slurm-gres", "none", "--resume"]
        process = tool.start(*command, **gpu)
        subprocess.run(["scancel", stall(tool, process)], check=True)
        wait_until(tool.samples, process)
        stall(tool, process)
        assert any(tool.cache.glob("runs/*/jobs/*_submission.sh"))
        assert b"hunter2secret" not in tool.kept_bytes()
        process.send_signal(signal.SIGINT)
        stopped = finish(process)
        assert (stopped.status, "It runs again" in stopped.stderr) == (130, True)
        assert not live_jobs(tool)

        process = tool.start(*command, **gpu)
        wait_until(lambda: live_jobs(tool), process)
        process.kill()
        finish(process)
        wait_until(lambda: not live_jobs(tool))
        known = len(tool.samples())
        outcome = tool.run(*command, **gpu)
    assert int(outcome.stderr.partition("Resuming with ")[2].split()[0]) > known
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.1")}
    assert not any(cell["cases"]["work"]["flaky"] for cell in outcome.json["cells"])
    assert outcome.json["machine"]["gpu"] == "Fake card"
    assert "hunter2secret" not in outcome.stdout + outcome.stderr


def test_slurms_refusal_is_passed_on(tool):
    options = ("--executor", "slurm", "--slurm-partition", "nowhere")
    outcome = tool.measure("grid", "--pkg", "slug=1", *options)
    assert (outcome.status, "invalid partition" in outcome.stderr) == (4, True)


def test_a_calls_file(tool):
    write_card(tool.wheelhouse, [{}, {3: NAN}])
    tool.workload = write_calls(tool.folder / "calls.jsonl", [attention(2), attention(3)])
    result = tool.measure("grid", "--pkg", "slug=1", "--executor", "slurm").json
    assert [each["calls"] for each in result["findings"]] == [["calls:3"]]
