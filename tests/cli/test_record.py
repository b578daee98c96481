"""`record`, apart from what needs a real torch."""

import json
import signal
import sys

import pytest

import wheelbisect
from tests.support.replay import HEADER, MATMUL
from tests.support.tool import finish, processes_in, wait_until
from wheelbisect.config.calls_files import read_calls, read_header

# It counts as the hooks in torch would.
COUNTS = f"""
import os, sys
from pathlib import Path
from _wheelbisect_worker.recording.tally import Tally
tally = Tally(Path(os.environ["WHEELBISECT_CALLS"]))
tally.add("cpu " + {json.dumps(MATMUL)!r}, 3)
"""
LASTS = """
import time
try:
    Path("running").touch()
    time.sleep(1000)
except KeyboardInterrupt:
    time.sleep(2.5)
    Path("checkpoint").touch()
"""


def job(tool, source):
    """Through a shell, since this Python has no torch."""
    (tool.folder / "train.py").write_text(source)
    return "--", "sh", "-c", f"exec {sys.executable} train.py"


def counts(tool):
    return [call.count for call in read_calls(tool.folder / "calls.jsonl").values()]


def test_counts_add_up_over_processes_and_a_bad_call_is_left_out(tool):
    source = f"{COUNTS}\nif not os.fork():\n    tally.add('cpu ' + {json.dumps(MATMUL)!r})\n"
    source += '    os._exit(0)\nos.wait()\ntally.add(\'cpu {"op": "other"}\')\n'
    source += "print(input()); sys.exit(3)"
    (tool.folder / "in.txt").write_text("a line\n")
    with (tool.folder / "in.txt").open() as stdin:
        outcome = finish(
            tool.start("record", "--dest=calls.jsonl", *job(tool, source), stdin=stdin)
        )
    assert (outcome.status, counts(tool), outcome.stderr) == (0, [4], "a line\n")
    text = " ".join(outcome.stdout.split())
    assert "failed with status 3" in text
    assert "Left out: 1 call" in text


def test_no_share_of_gpu_time_is_given_for_a_job_that_ran_its_own_profiler(tool):
    source = COUNTS.replace("cpu ", "cuda ")
    source += "tally.add('kernel k', 1000)\ntally.add('profiler torch')"
    answer = tool.run("record", "--dest=calls.jsonl", "--format=json", *job(tool, source)).json
    assert (answer["device"], answer["gpu_seconds"], answer["covered"]) == ("cuda", None, None)


@pytest.mark.parametrize("ending", ["Ctrl-C", "--budget"])
def test_a_long_job_may_save_its_state_and_its_calls_are_kept(tool, ending):
    budget = "1000" if ending == "Ctrl-C" else "8"
    options = "--dest", "calls.jsonl", "--budget", budget, "--format", "json"
    process = tool.start("record", *options, *job(tool, COUNTS + LASTS))
    wait_until((tool.folder / "running").exists, process)
    if ending == "Ctrl-C":
        process.send_signal(signal.SIGINT)
    outcome = finish(process)
    assert (outcome.status, outcome.json["status"], counts(tool)) == (0, None, [3])
    assert (tool.folder / "checkpoint").exists()
    assert not processes_in(tool.folder)


def test_from_python_and_over_an_older_recording(tool, monkeypatch):
    monkeypatch.chdir(tool.folder)
    (tool.folder / "calls.jsonl").write_text(HEADER)
    found = wheelbisect.record(dest="calls.jsonl", command=list(job(tool, COUNTS)[1:]))
    assert (found.calls, found.distinct, found.covered) == (3, {"matmul": 1}, None)
    assert read_header(tool.folder / "calls.jsonl").job.seconds == found.seconds


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--dest", "calls.jsonl", "--", "true"], "did not import torch"),
        (["--dest", "calls.jsonl", "--", sys.executable, "-c", "open('ran', 'w')"], "has no torch"),
        (["--dest", "calls.jsonl", "--", "no-such-program"], "there is no program"),
        (["--dest", "calls.jsonl"], "needs a job"),
        (["--dest", "calls.txt", "--", "touch", "ran"], "ends in .jsonl"),
        (["--dest", "data.jsonl", "--", "touch", "ran"], "is no calls file"),
        (["--dest", "a.jsonl", "--json", "a.jsonl", "--", "touch", "ran"], "the same file"),
        (["--dest", "a.jsonl", "--json", "data.jsonl", "--", "cat", "data.jsonl"], "is an input"),
    ],
)
def test_refusals_lose_nothing(tool, arguments, cause):
    (tool.folder / "data.jsonl").write_text('{"text": "a dataset"}\n')
    before = set(tool.folder.iterdir())
    outcome = tool.run("record", *arguments)
    assert (outcome.status, cause in outcome.stderr) == (2, True)
    assert set(tool.folder.iterdir()) == before
    assert (tool.folder / "data.jsonl").read_text() == '{"text": "a dataset"}\n'
    if "torch" in cause:
        assert "wheelbisect bisect --cudnn RANGE -- COMMAND" in outcome.stderr
