import signal

import pytest

from tests.support import cudnn
from tests.support.tool import finish, processes_in, wait_until
from tests.support.wheels import FAST, SLOW, write_slugs

# Each process leaves a line. The fifth waits, so that the signal finds a sample in flight, with
# a grandchild that has left its session and ignores SIGTERM.
WORKLOAD = """
import subprocess, time, slug
def bench_work():
    with open("started", "a") as started:
        print(slug.MINOR, file=started, flush=True)
        number = started.tell() // 2
    if number == 5:
        stubborn = "trap '' TERM; (touch waiting; sleep 1000) &"
        subprocess.run(["sh", "-c", stubborn], start_new_session=True)
        time.sleep(1000)
    return slug.work
"""
OPTIONS = ["--pkg", "slug=1.."]


def stop_midway(tool, number, *options, **variables):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    tool.workload.write_text(WORKLOAD)
    process = tool.begin("bisect", *OPTIONS, *options, **variables)
    wait_until((tool.folder / "waiting").exists, process)
    assert len(processes_in(tool.folder)) > 3
    process.send_signal(number)
    outcome = finish(process)
    wait_until(lambda: not processes_in(tool.folder))
    return outcome


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_resume_measures_no_finished_round_again(tool, number):
    stopped = stop_midway(tool, number)
    if number != signal.SIGKILL:
        assert (stopped.status, stopped.json["stopped"]) == (130, "interrupted")
        assert stopped.json["verdict"] == "inconclusive"
    resuming = tool.resuming_after(4)
    (journal,) = tool.cache.glob("runs/*/journal.jsonl")
    with journal.open("a") as file:
        file.write('{"slot":{"block":3,')  # torn by the kill
    outcome = tool.measure("bisect", *OPTIONS, "--resume")
    assert resuming in outcome.stderr
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.1")}
    started = (tool.folder / "started").read_text().split()
    # Noise may have the import timed alone, in samples that never reach the case.
    worked = [each for each in tool.samples() if "work" in each["slot"]["cases"]]
    assert len(started) - len(worked) in (1, 2)  # those of the round in flight


def test_edited_workload_is_refused_and_loses_nothing(tool):
    stop_midway(tool, signal.SIGTERM)
    resuming = tool.resuming_after(4)
    tool.workload.write_text(WORKLOAD + "# edited\n")
    outcome = tool.measure("bisect", *OPTIONS, "--resume")
    assert (outcome.status, outcome.stdout) == (2, "")
    assert "the workload job was edited" in outcome.stderr
    tool.workload.write_text(WORKLOAD)
    outcome = tool.measure("bisect", *OPTIONS, "--resume", "--budget", "0.001")
    assert resuming in outcome.stderr


@cudnn.needs_compiler
def test_another_gpu_model_or_driver_is_refused(tool, gpu):
    stop_midway(tool, signal.SIGKILL, "--device", "cuda", **gpu)
    for change, now in (("FAKE_ODD_CARD", "Odd card with driver 1.2.3"), ("FAKE_DRIVER", "1.2.1")):
        options = (*OPTIONS, "--device", "cuda", "--resume")
        outcome = tool.measure("bisect", *options, **gpu, **{change: "1"})
        assert outcome.status == 4
        assert "samples so far are from Fake card with driver 1.2.3" in outcome.stderr
        assert now in outcome.stderr


def test_a_lost_terminal_still_leaves_the_result_so_far(tool):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    tool.workload.write_text(WORKLOAD)
    with tool.begin("bisect", *OPTIONS) as process:
        wait_until((tool.folder / "waiting").exists, process)
        process.stdout.close()
        process.stderr.close()
        process.send_signal(signal.SIGHUP)
    wait_until(lambda: not processes_in(tool.folder))
    assert tool.run("report", "--cache-dir", tool.cache, "--format", "json").json["stopped"]


@pytest.mark.parametrize("command", [(), ("--", "python", "job.py")], ids=["cases", "script"])
@pytest.mark.parametrize("file", ["helper.py", "sizes.txt"])
def test_edit_to_a_file_that_the_job_loaded_is_refused(tool, file, command):
    write_slugs(tool.wheelhouse, [FAST, "open('waiting', 'w'); time.sleep(1000)"])
    (tool.folder / "helper.py").write_text("SIZES = open('sizes.txt').read()")
    (tool.folder / "sizes.txt").write_text("1")
    job = "slug.work()" if command else "def bench_work(): return slug.work"
    tool.workload.write_text(f"import helper, slug\n{job}")
    process = tool.begin("bisect", *OPTIONS, *command)
    wait_until((tool.folder / "waiting").exists, process)
    process.send_signal(signal.SIGTERM)
    finish(process)
    with (tool.folder / file).open("a") as stream:
        stream.write("\n")
    outcome = tool.measure("bisect", *OPTIONS, "--resume", "--budget", "0.001", *command)
    assert (outcome.status, f"{file}, which the job loaded, was edited" in outcome.stderr) == (
        2,
        True,
    )


def test_run_of_another_project_with_the_same_words_is_not_resumed(tool):
    stop_midway(tool, signal.SIGTERM)
    (tool.folder / "other").mkdir()
    tool.folder /= "other"
    tool.workload = tool.folder / "job.py"
    tool.workload.write_text(WORKLOAD)
    outcome = tool.measure("bisect", *OPTIONS, "--resume", "--budget", "0.001")
    assert "it starts afresh" in outcome.stderr
