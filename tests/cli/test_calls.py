"""Calls files through the command line, on a stand-in for the card."""

import csv
import json
import os
import signal

import pytest

from tests.support import cudnn
from tests.support.replay import CONVOLUTION, MATMUL, NAN, PLAN, attention, write_calls, write_card
from tests.support.tool import finish, processes_in, wait_until
from tests.support.wheels import write_wheel


def prepare(tool, releases, count=6, **more):
    """Line n has a length of n."""
    write_card(tool.wheelhouse, releases, **more)
    calls = [attention(length) for length in range(2, count + 2)]
    tool.workload = write_calls(tool.folder / "calls.jsonl", calls)


def changes(result):
    return [(each["after"], each["name"], each["kind"]) for each in result["changed_calls"]]


def measure(tool, command, *options, **variables):
    return tool.measure(command, "--pkg", "slug=1", *options, **variables)


def test_a_call_that_ends_its_process_or_hangs_costs_that_call_alone(tool):
    bad = {3: "os.abort()", 4: NAN, 5: "raise RuntimeError('an illegal access')", 7: 1.2e-4}
    prepare(tool, [{6: "time.sleep(1000)"}, bad | {6: "os.abort()"}])
    files = "--plot", "r.png", "--csv", "r.csv", "--markdown", "r.md"
    result = measure(tool, "grid", "--timeout", "5", *files).json
    kinds = ["fails", "wrong-result", "fails", "slower"]
    assert changes(result) == [("1.1", f"calls:{n}", k) for n, k in zip("3457", kinds, strict=True)]
    slower = result["changed_calls"][-1]
    assert slower["kernels"] == [["kernel_0.0001_a"], ["kernel_0.00012_a"]]
    assert (slower["ratio"], slower["call"]["query"]["shape"]) == (1.2, [1, 1, 7, 8])
    assert (result["verdict"], result["pins"]) == ("regression", ["slug>=1.0,<1.1"])
    assert result["sweeps"]["calls"]["cells"][0]["problems"] == {"6": "timeout"}
    rows = list(csv.DictReader((tool.folder / "r.csv").read_text().splitlines()))
    assert [row["median"] for row in rows if row["case"] == "calls:7"] == ["0.0001", "0.00012"]
    assert "NaN in the result in 1 call" in (tool.folder / "r.md").read_text()
    assert (tool.folder / "r.png").read_bytes().startswith(b"\x89PNG")
    assert not processes_in(tool.folder)


def test_a_call_that_lacks_memory_is_tried_alone_and_then_skipped(tool):
    lacks = "outcome = {'status': 'out-of-memory'}"
    once = f"if not os.path.exists(str(os.getpid())): open(str(os.getpid()), 'w').close(); {lacks}"
    prepare(tool, [{2: once, 3: lacks}] * 2)
    result = measure(tool, "grid").json
    assert result["verdict"] == "clean"
    (group,) = result["sweeps"]["calls"]["never_right"]
    assert (group["calls"], group["detail"]) == (["calls:3"], "too large for the card")


def test_the_total_goes_by_each_calls_count_and_idle_cores_share_the_calls(tool):
    write_card(
        tool.wheelhouse, [dict.fromkeys(range(70), "open(f'{os.getpid()}.pid', 'w').close()")]
    )
    calls = [attention(length, count=length) for length in range(1, 70)]
    tool.workload = write_calls(tool.folder / "calls.jsonl", calls)
    (cell,) = measure(tool, "grid").json["cells"]
    assert cell["cases"]["calls"]["metrics"]["steady"]["median"] == pytest.approx(69 * 35e-4)
    assert len(list(tool.folder.glob("*.pid"))) == 1 + min(len(os.sched_getaffinity(0)), 3)


def test_first_calls_count_in_every_process_that_shares_a_jit_cache(tool):
    cache = "cache = os.environ['CUDA_CACHE_PATH']; os.makedirs(cache, exist_ok=True)"
    compiles = f"{cache}; open(cache + '/kernel', 'w').close(); outcome = {{'first': 0.5}}"
    prepare(tool, [dict.fromkeys(range(80), compiles)], count=70)
    measure(tool, "grid")
    look = next(each["sample"] for each in tool.samples() if each["slot"]["purpose"] == "time")
    assert [each.get("first") for each in look["cases"]["calls"]["by_call"].values()] == [0.5] * 70


def test_a_jobs_first_calls_add_up_though_none_is_slow_by_itself(tool):
    prepare(tool, [{}, dict.fromkeys(range(20), "outcome = {'first': 0.06}")], count=10)
    result = measure(tool, "grid").json
    (finding,) = result["findings"]
    assert (finding["case"], finding["metric"], finding["ratio"]) == ("calls", "cold", 60)
    assert (result["verdict"], result["pins"]) == ("regression", ["slug>=1.0,<1.1"])


def test_a_far_slower_start_of_a_job_takes_the_fewest_rounds(tool):
    firsts = [dict.fromkeys(range(20), f"outcome = {{'first': {n}}}") for n in (0.025, 0.2)]
    prepare(tool, firsts, count=10)
    (finding,) = measure(tool, "grid").json["findings"]
    assert (finding["metric"], finding["ratio"]) == ("cold", 8)
    slots = [each["slot"] for each in tool.samples()]
    assert len({slot["block"] for slot in slots if slot["purpose"] == "start"}) == 3


def test_two_files_in_one_process_and_a_death_is_not_given_older_last_words(tool):
    prepare(tool, [{2: "print('a warning', flush=True)", 3: "os.abort()"}], count=3)
    other = write_calls(tool.folder / "other.jsonl", [attention(4)])
    sweeps = measure(tool, "grid", "--workload", other).json["sweeps"]
    assert sweeps["other"]["cells"][0]["seconds"] == [1e-4]
    assert [each["detail"] for each in sweeps["calls"]["never_right"]] == [
        "the process died of Aborted"
    ]


def test_a_file_that_the_card_refuses_hides_no_fault_in_another(tool):
    refused = {9: "outcome = {'status': 'unsupported', 'detail': 'No available kernel'}"}
    prepare(tool, [refused, refused | {3: NAN}], count=2)
    other = write_calls(tool.folder / "other.jsonl", [attention(9)])
    result = measure(tool, "grid", "--workload", other, "--plot", "r.png").json
    assert (changes(result), result["pins"]) == (
        [("1.1", "calls:3", "wrong-result")],
        ["slug>=1.0,<1.1"],
    )


def test_a_file_of_which_nothing_runs_is_no_result(tool):
    prepare(tool, [dict.fromkeys(range(30), "os._exit(1)")], count=12)
    outcome = measure(tool, "grid")
    assert (outcome.status, set(outcome.statuses.values())) == (4, {"crashed"})


def test_many_calls_in_a_row_may_end_their_processes(tool):
    prepare(tool, [{}, dict.fromkeys(range(3, 16), "os._exit(1)")], count=15)
    (finding,) = measure(tool, "grid").json["findings"]
    assert (finding["kind"], len(finding["calls"])) == ("fails", 13)


@cudnn.needs_compiler
def test_several_gpus(tool, gpu):
    write_wheel(tool.wheelhouse, "nvidia-cuda-runtime-cu12", "12.4.1")
    releases = [{}, {}, {4: NAN}, {4: NAN, 5: 1.5e-4}]
    prepare(tool, releases, requires=["nvidia-cuda-runtime-cu12==12.4.1"])
    options = "--device", "cuda", "--gpus", "0,1"
    result = measure(tool, "grid", *options, FAKE_CARDS="2", **gpu).json
    assert changes(result) == [("1.2", "calls:4", "wrong-result"), ("1.3", "calls:5", "slower")]
    assert len({each["device"] for each in tool.samples()}) == 2


def test_bisect_resumes_without_another_look(tool):
    stall = f"{NAN}\nif os.path.exists('once'): os.rename('once', 'waiting'); time.sleep(1000)"
    prepare(tool, [{}, {}, {4: stall}])
    command = "bisect", "--pkg", "slug=1"
    process = tool.begin(*command)
    wait_until(lambda: len(tool.samples()) >= 4, process)
    (tool.folder / "once").touch()
    wait_until((tool.folder / "waiting").exists, process)
    process.send_signal(signal.SIGINT)
    assert finish(process).json["verdict"] == "inconclusive"
    assert changes(tool.measure(*command, "--resume").json) == [("1.2", "calls:4", "wrong-result")]
    slots = [each["slot"] for each in tool.samples()]
    assert len([slot for slot in slots if slot["purpose"] == "time" and not slot["calls"]]) == 3


def test_no_output_replaces_the_calls_file(tool):
    prepare(tool, [{}])
    outcome = measure(tool, "grid", "--json", "calls.jsonl")
    assert (outcome.status, "is an input" in outcome.stderr) == (2, True)


def write_jit_cudnn(wheelhouse, version):
    libraries = cudnn.compile_cudnn(wheelhouse.parent / f"jit-{version}", version)
    files = {f"nvidia/cudnn_jit/lib/{path.name}": path.read_bytes() for path in libraries}
    write_wheel(wheelhouse, "nvidia-cudnn-jit-cu12", version, files)


# The stand-in's one kernel returns its minor version.
USES_CUDNN = f"""
import ctypes
assert os.environ["CUDNN_LIB_CONFIG"] == "GRAPH_JIT_ONLY"
if ctypes.CDLL("libcudnn.so.9").cudnnConvolve() > 13: {NAN}
"""


@cudnn.needs_compiler
@pytest.mark.parametrize("is_preloaded", [False, True])
def test_jit_wheels_are_proved_and_the_full_package_is_pinned(tool, is_preloaded):
    prepare(tool, [dict.fromkeys((2, 7), USES_CUDNN)], requires=["nvidia-cudnn-cu12==9.1.0.70"])
    tool.workload.write_text(tool.workload.read_text() + json.dumps(MATMUL))
    for version in ("9.12.0.46", "9.13.0.50", "9.15.1.9"):
        write_jit_cudnn(tool.wheelhouse, version)
    for version in ("9.1.0.70", "9.14.0.1"):
        write_wheel(tool.wheelhouse, "nvidia-cudnn-cu12", version)
    system = cudnn.install_system_cudnn(tool.folder / "system", "9.15.1")
    variables = {"LD_LIBRARY_PATH": str(system)}
    if is_preloaded:
        variables["LD_PRELOAD"] = str(system / "libcudnn.so.9")
    outcome = tool.measure("grid", "--cudnn", "9.12..", "--cudnn-build", "jit", **variables)
    if is_preloaded:
        assert set(outcome.statuses.values()) == {"wrong-library"}
        return
    result = outcome.json
    (finding,) = result["findings"]
    assert (finding["after"], finding["untested"]) == ("9.15.1.9", ["9.14.0.1"])
    assert result["pins"] == ["nvidia-cudnn-cu12>=9.12.0.46,<9.14.0.1"]
    assert "may serve it differently: 1 call of calls" in result["caveats"][0]
    files = result["cells"][0]["loaded"]["nvidia-cudnn-cu12"]["files"]
    assert {file.split("/")[1] for file in files} == {"cudnn_jit"}
    assert not list(tool.cache.glob("envs/*/lib/*/site-packages/nvidia_cudnn_cu12*"))
    assert "jit" in result["reproduce"]


def test_a_recorded_file_is_answered_in_the_jobs_terms(tool):
    write_card(tool.wheelhouse, [{}, {}, {3: 1.2e-4}])
    job = {"seconds": 4, "gpu_seconds": 0.5, "covered": 0.62}
    calls = [attention(2, count=9000), attention(3, count=1000)]
    tool.workload = write_calls(tool.folder / "calls.jsonl", calls, job=job)
    text = " ".join(measure(tool, "grid", "--format", "table").stdout.split())
    assert "take 1 s on each release, within 5%. Only these were compared, which were 62%" in text
    assert "adds 20 ms from 1.2: 0.5% of the job's 4 s, and 4% of its GPU time." in text


def test_no_share_of_the_job_is_claimed_when_a_call_never_ran(tool):
    write_card(tool.wheelhouse, [{3: "outcome = {'status': 'unsupported'}"}])
    calls, job = [attention(2), attention(3)], {"seconds": 4, "covered": 0.62}
    tool.workload = write_calls(tool.folder / "calls.jsonl", calls, job=job)
    assert measure(tool, "grid").json["sweeps"]["calls"]["job"] == {"seconds": 4}


# The heuristic of 1.1 picks a slow engine, unless that is blocked or torch times them itself.
def convolution_on(heuristic):
    return f"""
import json, torch
file, engine = os.environ.get("CUDNN_ERRATA_JSON_FILE"), {heuristic}
blocked = [rule["engine"] for rule in json.load(open(file))["rules"]] if file else []
if engine in blocked or torch.backends.cudnn.benchmark:
    engine = 62
if os.environ.get("CUDNN_FRONTEND_LOG_FILE") == "stdout":
    for tried in (1, engine):
        print(PLAN.format(tried), flush=True)
seconds = 1e-4 if engine == 62 else 3e-4
""".replace("PLAN", repr(PLAN))


@cudnn.needs_compiler
def test_a_convolutions_engines_are_named_and_an_errata_file_cures_it(tool, gpu):
    write_wheel(tool.wheelhouse, "nvidia-cuda-runtime-cu12", "12.4.1")
    releases = [{9: convolution_on(62)}, {9: convolution_on(7)}]
    write_card(tool.wheelhouse, releases, requires=["nvidia-cuda-runtime-cu12==12.4.1"])
    tool.workload, tool.profiles = write_calls(tool.folder / "calls.jsonl", [CONVOLUTION]), True
    (change,) = measure(tool, "grid", "--device", "cuda", **gpu).json["changed_calls"]
    assert change["engines"] == [["ConvFwd_eng62_k2=0_k13=1"], ["ConvFwd_eng7_k2=0_k13=1"]]

    text = tool.run("explain", "--dest", "up", "--cache-dir", tool.cache, **gpu).stdout
    assert "At fault: cuDNN's heuristic" in " ".join(text.split())
    (rule,) = json.loads((tool.folder / "up/errata.json").read_text())["rules"]
    assert (rule["operation"], rule["engine"]) == ("ConvFwd", 7)
    findings = json.loads((tool.folder / "up/result.json").read_text())["findings"]
    tried = {w["setting"]: w["cures"] for each in findings for w in each["workarounds"]}
    assert tried["TORCH_CUDNN_USE_HEURISTIC_MODE_B=1"] is False
    report = (tool.folder / "up/report.md").read_text()
    assert PLAN.format(7) in report
    assert '"engine": 7' in report

    (tool.folder / "up/errata.json").write_text("{}")
    outcome = tool.run("explain", "--dest", "up", "--cache-dir", tool.cache, **gpu)
    assert (outcome.status, "is not one that explain wrote" in outcome.stderr) == (2, True)
