"""Jobs whose samples would see each other through a file, a port or a process."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.server import closed_port
from tests.support.tool import finish, processes_in, wait_until
from tests.support.wheels import FAST, SLOW, write_slugs
from wheelbisect.measure.workers.uses import read_watch_log

SAVES_AND_LOADS = """
import ctypes, os, time, slug
def bench_work():
    path, text = {path}, str({seconds}[slug.MINOR])
    {save}
    return lambda: time.sleep(float(open(path).read()))
"""
SAVES = {
    "from Python": "with open(path, 'w') as file: file.write(text)",
    "from C": "c = ctypes.CDLL(None); "
    "c.write(c.creat(path.encode(), 0o644), text.encode(), len(text))",
    "from a child": "os.system(f'echo {text} > {path}')",
    "by a rename": "open(new := f'{path}.{os.getpid()}', 'w').write(text); os.replace(new, path)",
}
SERVER = """
import socket, sys, time
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with server.accept()[0] as client:
        time.sleep(float(sys.argv[2]))
"""
CLIENT = """
import socket, subprocess, sys, time, slug
def ask():
    with socket.create_connection(("127.0.0.1", {port})) as connection:
        connection.recv(1)
def bench_work():
    command = [sys.executable, "server.py", "{port}", str({seconds}[slug.MINOR])]
    subprocess.Popen(command, start_new_session=True)
    while True:
        try:
            ask()
            return ask
        except ConnectionError:
            time.sleep(0.01)
"""


def bisect(tool, source, releases=2, *options):
    write_slugs(tool.wheelhouse, [FAST] * releases)
    tool.workload.write_text(source)
    return tool.measure("bisect", "--pkg", "slug=1", *options)


@pytest.mark.parametrize("save", SAVES)
def test_step_in_a_file_that_every_set_up_saves(tool, tmp_path_factory, save):
    elsewhere = tmp_path_factory.mktemp("elsewhere") / "model.bin"
    path = "model.bin" if save == "from Python" else str(elsewhere)
    source = SAVES_AND_LOADS.format(path=repr(path), seconds=[FAST, SLOW], save=SAVES[save])
    outcome = bisect(tool, source)
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.1")}
    assert "model.bin to itself" in outcome.stderr
    assert "--serial" in outcome.json["reproduce"]


def test_file_that_only_the_newer_releases_save(tool):
    source = SAVES_AND_LOADS.format(
        path="'model.bin' if slug.MINOR else 'fixed.bin'",
        seconds=[FAST, FAST, SLOW],
        save="if slug.MINOR: open(path, 'w').write(text)",
    )
    (tool.folder / "fixed.bin").write_text(str(FAST))
    assert bisect(tool, source, 3).boundaries == {("slug", "slower", "1.1", "1.2")}


def test_step_in_a_server_on_a_fixed_port(tool):
    (tool.folder / "server.py").write_text(SERVER)
    outcome = bisect(tool, CLIENT.format(port=closed_port(), seconds=[FAST, SLOW]))
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.1")}
    assert "to itself" in outcome.stderr
    assert processes_in(tool.folder) == []


def test_temporary_files_and_free_ports_are_not_shared(tool):
    source = "import socket, tempfile, slug\ndef bench_work():\n"
    source += "    with tempfile.NamedTemporaryFile() as file: open(file.name).read()\n"
    source += "    socket.create_server(('127.0.0.1', 0)).close()\n    return slug.work"
    outcome = bisect(tool, source)
    assert outcome.json["verdict"] == "clean"
    assert "one at a time" not in outcome.stderr


def test_job_that_traces_its_own_child_runs_unwatched_and_alone(tool):
    source = "import ctypes, os, slug\ndef bench_work():\n    if not os.fork():\n"
    source += "        os._exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0) != 0)\n"
    source += "    assert os.wait()[1] == 0\n    return slug.work"
    outcome = bisect(tool, source)
    assert outcome.statuses == {"1.0": "ok", "1.1": "ok"}
    assert "could not be watched" in outcome.stderr


def test_child_in_another_session_stands_still_between_its_turns(tool):
    """Each call looks at the children of the other samples."""
    source = """
import glob, os, subprocess, time, slug
def is_stopped(pid):
    for _ in range(200):
        try:
            if open(f"/proc/{pid}/stat").read().split()[2] in "TZ":
                return True
        except OSError:
            return True
        time.sleep(0.01)
def bench_work():
    own = subprocess.Popen(["sleep", "1000"], start_new_session=True).pid
    os.mkdir(f"child-{own}")
    calls = []
    def call():
        calls.append(1)
        others = {int(name[6:]) for name in glob.glob("child-*")} - {own}
        assert len(calls) < 2 or all(map(is_stopped, others))
    return call
"""
    write_slugs(tool.wheelhouse, [FAST, FAST])
    tool.workload.write_text(source)
    tool.measure("grid", "--pkg", "slug=1", "--budget", "8s", "--threshold", "900%")
    together = [each for each in tool.samples() if not each["slot"]["alone"]]
    results = [each["sample"]["cases"]["work"] for each in together]
    assert {(each["status"], each.get("cut_off", False)) for each in results} == {("ok", False)}


HOLDS_A_LOCK = {
    "python": "import os, time\nos.mkdir('lock')\ntry:\n    time.sleep(1000)\n"
    "finally:\n    time.sleep(0.1)\n    print('bye', flush=True)\n    os.rmdir('lock')",
    "sh": "trap 'rmdir lock; exit' TERM; mkdir lock; sleep 1000 & wait",
}


@pytest.mark.parametrize("program", HOLDS_A_LOCK)
@pytest.mark.parametrize("ending", ["Ctrl-C", "--timeout"])
def test_job_may_clean_up_before_it_is_killed(tool, program, ending):
    write_slugs(tool.wheelhouse, [FAST])
    limit = "1000" if ending == "Ctrl-C" else "2"
    job = "--", program, "-c", HOLDS_A_LOCK[program]
    process = tool.begin("grid", "--pkg", "slug=1", "--timeout", limit, *job)
    if ending == "Ctrl-C":
        wait_until((tool.folder / "lock").exists, process)
        process.send_signal(signal.SIGINT)
    outcome = finish(process)
    assert not (tool.folder / "lock").exists()
    assert ending == "Ctrl-C" or outcome.statuses == {"1.0": "timeout"}


def test_resume_sees_an_edit_to_a_file_that_the_shell_sources(tool, tmp_path_factory):
    write_slugs(tool.wheelhouse, [FAST, "open('waiting', 'w'); time.sleep(1000)"])
    settings = tmp_path_factory.mktemp("elsewhere") / "settings.sh"
    settings.write_text("export N=1\n")
    (tool.folder / "run.sh").write_text(f". {settings}\npython -c 'import slug; slug.work()'\n")
    job = "--", "sh", "run.sh"
    process = tool.begin("grid", "--pkg", "slug=1", *job)
    wait_until((tool.folder / "waiting").exists, process)
    process.send_signal(signal.SIGINT)
    finish(process)
    settings.write_text("export N=2\n")
    outcome = tool.measure("grid", "--pkg", "slug=1", "--resume", "--budget=20s", *job)
    assert (outcome.status, "settings.sh, which the job loaded" in outcome.stderr) == (2, True)


COUNTS_ITS_INPUT = "import sys, slug\nassert len(sys.stdin.read().split()) == 3 + slug.MINOR"


def start_with_input(tool, source, stdin):
    write_slugs(tool.wheelhouse, [FAST, FAST])
    tool.workload.write_text(source)
    arguments = tool.arguments("bisect", "--pkg", "slug=1", "--pass-fail", "--", "python", "job.py")
    return tool.start(*arguments, stdin=stdin)


@pytest.mark.parametrize("kind", ["file", "pipe", "slow pipe"])
def test_every_sample_gets_the_standard_input(tool, kind):
    (tool.folder / "in.txt").write_text("a b c\n")
    line = "cat in.txt" if kind == "pipe" else "printf a; sleep 3; echo ' b c'"
    with (
        (tool.folder / "in.txt").open() as file,
        subprocess.Popen(line, shell=True, cwd=tool.folder, stdout=subprocess.PIPE) as writer,
    ):
        process = start_with_input(
            tool, COUNTS_ITS_INPUT, file if kind == "file" else writer.stdout
        )
        assert finish(process).boundaries == {("slug", "fails", "1.0", "1.1")}


def test_pipe_that_stays_open_is_left_alone_by_a_job_that_does_not_read(tool):
    command = [sys.executable, "-c", "import time; print('next', flush=True); time.sleep(1000)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        outcome = finish(
            start_with_input(tool, "import slug\nassert not slug.MINOR", writer.stdout)
        )
        writer.kill()
        assert writer.stdout.read() == b"next\n"
    assert outcome.json["pins"] == ["slug>=1.0,<1.1"]


def test_the_cuda_drivers_own_shared_file_keeps_no_samples_apart(tmp_path):
    lines = (
        json.dumps([use, "/dev/shm/cuda_injection_path_shm", 1, 1]) for use in ("write", "read")
    )
    own = (json.dumps([use, "/dev/shm/the-jobs-own", None, None]) for use in ("write", "read"))
    (tmp_path / "log").write_text("\n".join([*lines, *own, ""]))
    uses = read_watch_log(tmp_path / "log").summarise(tmp_path / "cache", set())
    assert uses.needs == ["/dev/shm/the-jobs-own"]
