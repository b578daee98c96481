"""Whatever else happens on the GPU is waited out, and blamed on no release."""

import itertools
import json

import pytest

from tests.support import cudnn
from tests.support.tool import finish, wait_until
from tests.support.wheels import FAST, SLOW, write_slugs
from wheelbisect.measure import gpu_monitor
from wheelbisect.progress import Silent

pytestmark = cudnn.needs_compiler
OPTIONS = ("--pkg", "slug=1", "--device", "cuda")
# The fourth process meets the trouble, and is ten times slower for it.
TROUBLED = """
import os, pathlib, time, slug
def bench_work():
    with open("started", "a") as started:
        print(end=".", file=started, flush=True)
        if started.tell() != 4:  # its own place, whoever else is appending
            return slug.work
    for name, value in {state}.items():
        pathlib.Path(name).write_text(value)
    return lambda: time.sleep(0.2)
"""
CLOCKED = """
import os, time, slug
def bench_work():
    start, card = time.monotonic(), os.environ["CUDA_VISIBLE_DEVICES"]
    time.sleep(0.05)
    with open("periods", "a") as periods:
        print(f'[{start}, {time.monotonic()}, {os.environ.get("RUN", 0)}, "{card}"]', file=periods)
    # The second card is three times slower.
    return lambda: [slug.work() for _ in range(3 if card == "1" else 1)] and None
"""


def begin_troubled(tool, gpu, state):
    write_slugs(tool.wheelhouse, [SLOW, SLOW])
    tool.workload.write_text(TROUBLED.format(state=state))
    return tool.begin("grid", *OPTIONS, **gpu, FAKE_STATE=str(tool.folder))


@pytest.mark.parametrize(
    ("state", "kind", "said"),
    [
        ({"FAKE_PID": "77", "FAKE_BUSY": "99"}, "process", "Another process used the GPU"),
        ({"FAKE_USED_MIB": "900", "FAKE_BUSY": "99"}, "process", "Another process used the GPU"),
        ({"FAKE_THROTTLE": "64"}, "throttling", "The GPU was throttled"),
    ],
    ids=["process", "hidden process", "heat"],
)
def test_a_spoilt_round_is_taken_again_and_reported(tool, gpu, state, kind, said):
    process = begin_troubled(tool, gpu, state)
    assert any("Waiting for up to" in line for line in process.stderr)
    for name in state:
        (tool.folder / name).unlink()
    result = finish(process).json
    assert (result["avoided"], result["endured"]) == ({kind: 2}, {})  # both of its round
    assert any(note.startswith(said) for note in result["notes"])
    kept = [case for entry in tool.samples() for case in entry["sample"].get("cases", {}).values()]
    assert max(case.get("figures", {}).get("steady", 0) for case in kept) < 0.2


def test_change_of_clocks_is_no_throttling(tool, gpu):
    write_slugs(tool.wheelhouse, [FAST])
    outcome = tool.measure("grid", "--pass-fail", *OPTIONS, **gpu, FAKE_THROTTLE="8")
    assert (outcome.json["avoided"], outcome.json["endured"]) == ({}, {})


def test_a_lost_gpu_is_no_crash_of_a_release(tool, gpu):
    write_slugs(tool.wheelhouse, [FAST])
    source = TROUBLED.format(state={"FAKE_ERROR": "15"}).replace("!= 4", "!= 2")
    tool.workload.write_text(source.replace("time.sleep(0.2)", "os.abort()"))
    process = tool.begin("grid", *OPTIONS, **gpu, FAKE_STATE=str(tool.folder))
    assert any("The GPU does not answer" in line for line in process.stderr)
    (tool.folder / "FAKE_ERROR").unlink()
    result = finish(process).json
    assert (result["avoided"], result["cells"][0]["cases"]["work"]["flaky"]) == ({"lost": 1}, False)


@pytest.mark.parametrize("trouble", ["lost", "process"])
def test_trouble_that_lasts(monkeypatch, trouble):
    reading = gpu_monitor._Reading(1, 0, 99, throttled=False, lost=trouble == "lost")
    monkeypatch.setattr(gpu_monitor, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(gpu_monitor.pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(gpu_monitor.GpuMonitor, "_read", lambda self: reading)
    watcher = gpu_monitor.GpuMonitor(gpu_monitor.Gpu("card", 90, "1", 13, ("GPU-1",)), Silent())
    if trouble == "lost":
        with pytest.raises(gpu_monitor.GpuLostError):
            watcher.wait_for_quiet(lambda: None)
    else:
        assert watcher.wait_for_quiet(lambda: None) == ("process", True)


def periods(tool):
    return sorted(map(json.loads, (tool.folder / "periods").read_text().splitlines()))


def test_two_runs_share_a_cache_and_take_turns_beside_prune(tool, gpu):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    tool.workload.write_text(CLOCKED)
    runs = [
        tool.begin(mode, *OPTIONS, **gpu, RUN=run) for mode, run in (("grid", "0"), ("bisect", "1"))
    ]
    wait_until(tool.samples, runs[0])
    prune = ("cache", "prune", "--max-size", "0", "--cache-dir", tool.cache, "--format", "json")
    tool.run(*prune)
    for run in runs:
        assert finish(run).boundaries == {("slug", "slower", "1.0", "1.1")}
    spans = [[each for each in periods(tool) if each[2] == number] for number in (0, 1)]
    assert all(spans)
    assert all(a[1] <= b[0] or b[1] <= a[0] for a, b in itertools.product(*spans))


def test_rounds_are_spread_over_gpus_and_a_slow_one_is_no_finding(tool, gpu):
    write_slugs(tool.wheelhouse, [FAST] * 4 + [SLOW])
    tool.workload.write_text(CLOCKED)
    outcome = tool.measure("grid", *OPTIONS, "--gpus", "0, 1", **gpu, FAKE_CARDS="2")
    assert outcome.boundaries == {("slug", "slower", "1.3", "1.4")}
    assert {card for *_, card in periods(tool)} == {"0", "1"}
    devices = {(entry["slot"]["block"], entry["device"]) for entry in tool.samples()}
    assert len(devices) == len(dict(devices))


def test_gpus_of_two_models_are_refused(tool, gpu):
    variables = {**gpu, "FAKE_CARDS": "2", "FAKE_ODD_CARD": "2"}
    outcome = tool.measure("grid", *OPTIONS, "--gpus", "0,1", **variables)
    assert (outcome.status, "cuda:1 is Odd card" in outcome.stderr) == (4, True)
