"""What turns must find, and what they must not distort. Real processes, with made-up wheels."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from statistics import median

import pytest

from tests.support.tool import finish, processes_in, wait_until
from tests.support.wheels import FAST, SLOW, write_slugs, write_wheel

SLUG = """
import asyncio, itertools, threading, time
MINOR, calls, kept = {minor}, itertools.count(1), []
{kind}def work():
    call = next(calls)
    {body}
"""
PLAIN = "time.sleep(0.01); return 1.0"
SPIN = "sum(range(4_000_000))"


def write_pair(tool, old, new, kind=""):
    for minor, body in enumerate([old, new]):
        source = SLUG.format(minor=minor, body=body, kind=kind)
        write_wheel(tool.wheelhouse, "slug", f"1.{minor}", {"slug.py": source})


def found(tool, *options):
    result = tool.measure("bisect", "--pkg", "slug=1", *options).json
    return result, {(finding["kind"], finding["metric"]) for finding in result["findings"]}


@pytest.mark.parametrize(
    ("new", "threshold", "expected"),
    [
        ("time.sleep(0.01 if call % 5 else 0.035); return 1.0", "20%", ("slower", "steady")),
        ("time.sleep(0.01 if call % 20 else 0.11); return 1.0", "20%", ("slower", "steady")),
        (f"kept.append(b'x' * 8 * 2**20); {PLAIN}", "900%", ("more-memory", "memory")),
        ("time.sleep(0.01 * 1.005**call); return 1.0", "5%", ("slower", "steady")),
        (f"assert call < 20; {PLAIN}", "60%", ("fails", "steady")),
        (
            "time.sleep(0.01); return 1.0 if call < 2 else float('nan')",
            "60%",
            ("wrong-result", "steady"),
        ),
        (
            f"threading.Thread(target=time.sleep, args=[0.2]).start(); {PLAIN}",
            "60%",
            ("slower", "steady"),
        ),
    ],
    ids=["every 5th", "every 20th", "leak", "ever slower", "late crash", "late NaN", "thread"],
)
def test_a_cost_that_no_single_call_shows(tool, new, threshold, expected):
    write_pair(tool, PLAIN, new)
    result, kinds = found(tool, "--threshold", threshold)
    assert (result["verdict"], expected in kinds) == ("regression", True)
    assert result["cells"][0]["cases"]["work"]["calls"] > 20


def test_coroutines_are_awaited_also_in_the_set_up(tool):
    write_pair(tool, "await asyncio.sleep(0.01)", "await asyncio.sleep(0.05)", "async ")
    tool.workload.write_text("import slug\nasync def bench_work():\n    return slug.work\n")
    assert ("slower", "steady") in found(tool)[1]


def test_a_whole_process_that_only_takes_more_memory(tool):
    write_pair(tool, *(f"kept.append(b'x' * {n} * 2**20)" for n in (100, 156)))
    tool.workload.write_text("import slug\nslug.work()")
    assert ("more-memory", "memory") in found(tool, "--threshold", "900%")[1]


def test_a_call_that_is_far_too_slow_is_cut_off(tool):
    write_slugs(tool.wheelhouse, [0.01, 10**6])
    result, _ = found(tool, "--markdown", "r.md")
    (finding,) = result["findings"]
    assert (finding["kind"], finding["at_least"], finding["ratio"] >= 20) == ("slower", True, True)
    assert "the first call of work at least " in (tool.folder / "r.md").read_text()


def test_the_budget_ends_a_call_in_flight(tool):
    write_slugs(tool.wheelhouse, [10**6])
    outcome = tool.measure("grid", "--pkg", "slug=1", "--budget", "3", "--timeout", "9999")
    assert (outcome.status, outcome.json["stopped"]) == (4, "budget")
    assert not processes_in(tool.folder)


def test_a_job_that_is_killed_at_the_budgets_end_has_not_failed(tool):
    write_slugs(tool.wheelhouse, [10**6])
    tool.workload.write_text("import signal, slug\nsignal.signal(15, signal.SIG_IGN)\nslug.work()")
    result = tool.measure("grid", "--pkg", "slug=1", "--budget", "3").json
    assert (result["stopped"], result["cells"]) == ("budget", [])
    assert not tool.samples()


CLOCKED = """
import os, time, slug
def bench_work():
    def call():
        start = time.monotonic()
        slug.work()
        with open("calls", "a") as calls:
            print([start, time.monotonic(), os.getpid(), len(os.sched_getaffinity(0))], file=calls)
    return call
"""


@pytest.mark.parametrize("serial", [False, True])
def test_processes_take_turns_unless_serial(tool, serial):
    write_slugs(tool.wheelhouse, [FAST, FAST])
    tool.workload.write_text(CLOCKED)
    options = ["--serial"] if serial else []
    assert found(tool, *options)[0]["verdict"] == "clean"
    calls = sorted(map(json.loads, (tool.folder / "calls").read_text().splitlines()))
    turns = [pid for pid, _ in itertools.groupby(call[2] for call in calls)]
    assert (len(turns) == len(set(turns))) == serial
    assert serial or 1 in {call[3] for call in calls}


@pytest.mark.parametrize(
    "claim",
    [
        "HELD = socket.socket(socket.AF_UNIX); HELD.bind('\\0' + os.getcwd())",
        "HELD = open('lock', 'w'); fcntl.flock(HELD, fcntl.LOCK_EX)",
    ],
    ids=["port", "lock"],
)
def test_a_job_that_cannot_run_beside_itself_is_run_alone(tool, claim):
    write_slugs(tool.wheelhouse, [FAST, FAST, SLOW])
    tool.workload.write_text(
        f"import fcntl, os, socket, slug\n{claim}\ndef bench_work(): return slug.work"
    )
    outcome = tool.measure("grid", "--pkg", "slug=1")
    assert outcome.boundaries == {("slug", "slower", "1.1", "1.2")}
    assert outcome.json["pins"] == ["slug>=1.0,<1.2"]
    assert any("took no turns" in note for note in outcome.json["notes"])


def test_no_stopped_process_outlives_a_kill(tool):
    def stopped():
        stats = (Path(f"/proc/{pid}/stat") for pid in processes_in(tool.folder))
        with suppress(OSError):
            return any(stat.read_text().rpartition(") ")[2][0] == "T" for stat in stats)

    write_slugs(tool.wheelhouse, [FAST] * 3)
    hang = "def bench_work(): return lambda: time.sleep(1000 * (slug.MINOR == 1))"
    tool.workload.write_text(f"import time, slug\n{hang}")
    process = tool.begin("grid", "--pkg", "slug=1", "--timeout", "7")
    wait_until(lambda: len(tool.samples()) > 1 and stopped(), process)
    process.kill()
    finish(process)
    wait_until(lambda: not processes_in(tool.folder))


# A job that always sleeps is not CPU-bound, and so is never sliced.
SLEEPS_WHEN_SLICED = f"""
import signal, time, slug
slices = []
signal.signal(signal.SIGCONT, lambda *_: slices.append(1))
{SPIN}
if slices:
    time.sleep(1)
    with open("sleeps", "a") as sleeps:
        sleeps.write(".")
"""


def test_a_sleep_in_a_sliced_process_counts_in_full(tool):
    """If the two were stopped while they sleep, each would be charged half of its second."""
    write_slugs(tool.wheelhouse, [0, 0])
    tool.workload.write_text(SLEEPS_WHEN_SLICED)
    found(tool)
    sleeps = len((tool.folder / "sleeps").read_text())
    seconds = sorted(each["sample"]["cases"]["job"]["longest"] for each in tool.samples())
    assert median(seconds[-sleeps:]) >= 1


@pytest.fixture
def busy_cores():
    """Loops that may leave a core, or that share our session, seldom keep a job from stopping."""
    command = [sys.executable, "-c", "while True: pass"]
    spinners = []
    for core in os.sched_getaffinity(0):
        spinners.append(subprocess.Popen(command, start_new_session=True))
        os.sched_setaffinity(spinners[-1].pid, {core})
    yield
    for spinner in spinners:
        spinner.kill()
        spinner.wait()


def test_a_sliced_process_on_a_busy_machine_takes_no_less_than_it_computes(tool, busy_cores):
    write_slugs(tool.wheelhouse, [0, 0])
    tool.workload.write_text("import time, slug\nwhile time.thread_time() < 0.1: pass")
    found(tool, "--threshold=900%")
    jobs = [each["sample"]["cases"]["job"] for each in tool.samples()]
    assert any("steady" in job.get("figures", {}) for job in jobs)
    assert min(job["longest"] for job in jobs) >= 0.1


def test_a_job_that_prints_its_figure_is_never_stopped(tool):
    write_slugs(tool.wheelhouse, [0, 0])
    notice = "signal.signal(signal.SIGCONT, lambda *_: os._exit(9))"
    tool.workload.write_text(f"import os, signal, slug\n{notice}\n{SPIN}\nprint('took 1')")
    assert found(tool, "--metric", r"took (\d)")[0]["verdict"] == "clean"


def test_a_script_is_forked_after_its_imports_but_not_after_its_own_modules(tool):
    slow = "import os, time\ntime.sleep(0.6)\nPID = os.getpid()\n"
    for version in ("1.0", "1.1"):
        write_wheel(tool.wheelhouse, "slug", version, {"slug.py": slow})
    (tool.folder / "mine.py").write_text("import os\nPID = os.getpid()")
    tool.workload.write_text(
        "import atexit, os, sys, slug\nimport mine\n"
        "assert (__name__, sys.argv[1:]) == ('__main__', ['7'])\n"
        "assert os.getpid() == mine.PID\nos.mkdir(f'{slug.PID != mine.PID}-{mine.PID}')\n"
        "atexit.register(print, 'took 1')\nsys.exit()"
    )
    result, _ = found(tool, "--metric", r"took (\d)", "--", "python", "job.py", "7")
    assert (result["verdict"], result["unproven"]) == ("clean", [])
    is_forked = [file.name.startswith("True") for file in tool.folder.glob("[TF]*-*")]
    assert any(is_forked) and not all(is_forked)  # a watched run is a fresh process
