import json
import signal
import time

import pytest

from tests.support.wheels import FAST, SLOW, write_slugs

# Each process leaves a line. The eighth waits, so that the signal finds a sample in flight.
WORKLOAD = """
import pathlib, time, slug
def bench_work():
    with open("started", "a") as started:
        print(slug.MINOR, file=started)
    if len(pathlib.Path("started").read_text().split()) == 8:
        time.sleep(1000)
    return slug.work
"""
OPTIONS = ["--pkg", "slug=1..", "--no-profile"]


def started(tool):
    path = tool.folder / "started"
    return len(path.read_text().split()) if path.exists() else 0


def stop_midway(tool, number):
    write_slugs(tool.wheelhouse, [FAST] * 3 + [SLOW] * 2)
    tool.workload.write_text(WORKLOAD)
    process = tool.start(*tool.arguments("bisect", *OPTIONS))
    while started(tool) < 8 and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(number)
    stdout, _ = process.communicate()
    return process.returncode, stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_resume_measures_no_finished_sample_again(tool, number):
    status, stdout = stop_midway(tool, number)
    if number == signal.SIGINT:
        known = json.loads(stdout)
        assert (status, known["stopped"], known["verdict"]) == (130, "interrupted", "inconclusive")
        assert sum(cell["samples"] for cell in known["cells"]) >= 6
    (journal,) = tool.cache.glob("runs/*/journal.jsonl")
    with journal.open("a") as file:
        file.write('{"slot":{"block":3,')  # torn by the kill
    outcome = tool.measure("bisect", *OPTIONS, "--resume")
    assert "Resuming with 7 samples" in outcome.stderr
    assert outcome.boundaries == {("slug", "slower", "1.2", "1.3")}
    assert started(tool) == sum(cell["samples"] for cell in outcome.json["cells"]) + 1


def test_edited_workload_is_refused_and_loses_nothing(tool):
    stop_midway(tool, signal.SIGTERM)
    tool.workload.write_text(WORKLOAD + "# edited\n")
    outcome = tool.measure("bisect", *OPTIONS, "--resume")
    assert (outcome.status, outcome.stdout) == (2, "")
    assert "the workload job was edited" in outcome.stderr
    tool.workload.write_text(WORKLOAD)
    outcome = tool.measure("bisect", *OPTIONS, "--resume", "--budget", "0.001")
    assert "Resuming with 7 samples" in outcome.stderr
