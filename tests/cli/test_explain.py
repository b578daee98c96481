"""From a finding to its call, its reproducer, its workarounds and its report."""

import json
import shutil
import subprocess
import tomllib

import jsonschema
import pytest

import wheelbisect
from tests.support.wheels import write_wheel
from wheelbisect.result import make_schema

LIBRARY = """
import os, time
ONE_THREAD = os.environ.get("OMP_NUM_THREADS") == "1"

def clean(rows, how="strict"):
    return rows

def matmul(rows, scale):
    {matmul}
    return len(rows) * scale

def other():
    {other}
"""
JOB = """
import slug

def bench_work():
    rows = [70_123 + n * n for n in range(500)]
    return lambda: slug.matmul(slug.clean(rows, "Zebulon"), 3)
"""
QUICK, SLOW = "time.sleep(0.002)", "time.sleep(0.03)"


@pytest.fixture(autouse=True)
def profiling(tool, monkeypatch):
    tool.profiles = True
    tool.workload.write_text(JOB)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def release(tool, *bodies, other="pass"):
    for minor, body in enumerate(bodies):
        files = {"slug.py": LIBRARY.format(matmul=body, other=other)}
        tracker = "Project-URL: Issues, https://github.com/slugs/slug/issues\n"
        write_wheel(tool.wheelhouse, "slug", f"1.{minor}", files, extra=tracker)


def search(tool, *options):
    return tool.measure("bisect", "--pkg", "slug=1.0,1.1", "--json", "run.json", *options).json


def explain(tool, *options):
    outcome = tool.run("explain", "run.json", "--dest", "out", *options)
    assert outcome.status == 0, outcome.stderr
    result = json.loads((tool.folder / "out/result.json").read_text())
    jsonschema.validate(result, json.loads(make_schema()))
    (finding,) = (each for each in result["findings"] if each["reproducer"])
    return finding, " ".join(outcome.stdout.split()), (tool.folder / "out/report.md").read_text()


def test_slow_call_is_named_reproduced_and_cured(tool):
    release(tool, QUICK, "time.sleep(0.002 if ONE_THREAD else 0.03)", SLOW)
    (call,) = search(tool)["findings"][0]["operations"]
    assert (call["name"], call["arguments"], call["calls"]) == ("slug.matmul", "list[500], 3", 1)
    assert call["after"] >= 0.03 > call["before"]
    assert call["functions"][0]["name"] == "slug.matmul"
    assert "Cause: slug.matmul(list[500], 3)" in " ".join(
        tool.run("report", "run.json").stdout.split()
    )
    shutil.rmtree(tool.cache / "envs")

    finding, said, report = explain(tool)
    cures = {each["setting"]: each["cures"] for each in finding["workarounds"]}
    assert cures == {"OMP_NUM_THREADS=1": True, "slug==1.2": False}
    assert finding["reproducer"]["shows"]
    assert finding["reproducer"]["interval"][0] > 1
    assert "Workaround: OMP_NUM_THREADS=1" in said
    script = (tool.folder / "out/repro.py").read_text()
    assert script in report
    assert "<https://github.com/slugs/slug/issues>" in report
    assert not [w for w in ("Zebulon", "70123", "clean", str(tool.folder)) if w in report]
    header = tomllib.loads("\n".join(line[2:] for line in script.splitlines()[1:3]))
    assert header["dependencies"] == ["slug==1.1"]
    (module,) = (
        m for m in tool.cache.glob("envs/*/lib/*/*/slug.py") if "ONE_THREAD else" in m.read_text()
    )
    python = module.parents[3] / "bin/python"
    printed = subprocess.check_output([python, tool.folder / "out/repro.py"], text=True)
    assert float(printed.split()[-2]) >= 30


@pytest.mark.parametrize(
    ("other", "harm"),
    [
        ("time.sleep(0.03 if ONE_THREAD else 0.002)", "as long"),
        ("return ONE_THREAD", "wrong-result"),
    ],
)
def test_switch_that_harms_another_case_is_no_cure(tool, other, harm):
    release(tool, "pass", "assert ONE_THREAD", other=other)
    tool.workload.write_text(JOB + "\ndef bench_other():\n    return slug.other\n")
    assert search(tool)["findings"][0]["operations"][0]["name"] == "slug.matmul"
    finding, said, _ = explain(tool)
    (workaround,) = finding["workarounds"]
    assert (workaround["cures"], harm in workaround["detail"]) == (False, True)
    assert finding["reproducer"]["detail"].startswith("AssertionError")
    assert "Workaround: none" in said


def test_wrong_value_that_needs_the_real_inputs_is_saved_only_when_asked(tool, monkeypatch):
    release(tool, "pass", "scale += rows[:2] == [70_123, 70_124]")
    (call,) = search(tool)["findings"][0]["operations"]
    assert (call["name"], call["detail"]) == (
        "slug.matmul",
        "its result is 2000 where the baseline has 1500",
    )
    _finding, said, report = explain(tool)
    assert "needs the job's own values" in said
    assert sorted(file.name for file in (tool.folder / "out").iterdir()) == [
        "report.md",
        "result.json",
    ]
    assert "## No reproducer" in report
    assert "1500" not in report

    tool.workload.write_text(JOB + "# edited\n")
    monkeypatch.chdir(tool.wheelhouse)
    stored = wheelbisect.load(tool.folder / "run.json")
    result = wheelbisect.explain(stored, dest=tool.folder / "out", save_inputs=True)
    assert stored.findings[0].reproducer is None
    assert result.findings[0].reproducer.has_inputs
    assert result.findings[0].caveats == ["The job has changed since the search: job.py."]
    assert "inputs.pickle" in (tool.folder / "out/repro.py").read_text()
    assert (tool.folder / "out/inputs.pickle").exists()


def test_call_that_a_release_adds_is_reproduced_through_its_caller(tool):
    # As with torch's functions, a module's call is traced inside a package too.
    torch = """
import time, types
class Tensor: pass
class Module:
    def __call__(self): time.sleep(0.03)
class Mode:
    def __enter__(self): pass
Module.__module__ = "torch"
nn, overrides = types.SimpleNamespace(Module=Module), types.SimpleNamespace(TorchFunctionMode=Mode)
overrides.has_torch_function = bool
def is_autocast_enabled(): return False
"""
    write_wheel(tool.wheelhouse, "layers", "1.0", {"torch.py": torch})
    for minor, body in enumerate((QUICK, "torch.Module()()")):
        files = {"slug.py": f"import time, torch\ndef work():\n    {body}\n"}
        write_wheel(tool.wheelhouse, "slug", f"1.{minor}", files, requires=["layers"])
    tool.workload.write_text("import slug\ndef bench_work():\n    return lambda: slug.work()\n")
    (call,) = search(tool)["findings"][0]["operations"]
    assert (call["name"], call["calls_before"]) == ("torch.Module.__call__", 0)
    finding, _, _ = explain(tool)
    assert finding["reproducer"]["shows"]
    assert "slug.work()" in (tool.folder / "out/repro.py").read_text()


def test_change_that_no_single_call_explains(tool):
    for minor, seconds in enumerate((0, 0.003)):
        steps = "".join(f"def step{n}(): time.sleep({seconds})\n" for n in range(12))
        write_wheel(tool.wheelhouse, "slug", f"1.{minor}", {"slug.py": f"import time\n{steps}"})
    steps = ", ".join(f"slug.step{n}()" for n in range(12))
    tool.workload.write_text(f"import slug\ndef bench_work():\n    return lambda: ({steps})\n")
    search(tool, "--no-profile")
    finding, said, report = explain(tool)
    assert "Cause: no single call explains it" in said
    assert "Workaround: none: no known switch" in said
    assert not finding["reproducer"]["shows"]
    assert not (tool.folder / "out/repro.py").exists()
    assert report.startswith("# A job is slower")


def test_memory_goes_to_the_call_that_takes_it_in_a_whole_process(tool):
    release(tool, "pass", "held = b'x' * 2**26")
    command = "python", "-c", "import slug; slug.other(); slug.matmul([], 1); print('took 1')"
    findings = search(tool, "--metric", r"took (\d)", "--", *command)["findings"]
    (call,) = next(each for each in findings if each["metric"] == "memory")["operations"]
    assert call["name"] == "slug.matmul"
    assert call["bytes"][0] < 2**24 < 2**25 < call["bytes"][1]


def test_refusals_and_a_spent_budget(tool):
    release(tool, "pass", "raise ValueError('/data/private/rows.csv')", "pass")
    search(tool)
    (tool.folder / "mine").mkdir()
    (tool.folder / "mine/repro.py").write_text("print('mine')")
    for options, said in [
        ([], "needs a folder"),
        (["--dest", "run.json"], "cannot write"),
        (["--dest", "mine"], "is not one that explain wrote"),
        (["--dest", "out", "--case", "wrok"], "Did you mean work?"),
    ]:
        outcome = tool.run("explain", "run.json", *options)
        assert (outcome.status, said in outcome.stderr) == (2, True), outcome.stderr
    _, said, report = explain(tool, "--case", " Work ")
    assert "Fixed in: slug==1.2" in said
    assert "private" not in report
    _finding, said, _ = explain(tool, "--budget", "0.001")
    assert "The budget ran out" in said
    assert not (tool.folder / "out/repro.py").exists()
    tool.workload.unlink()
    outcome = tool.run("explain", "run.json", "--dest", "out")
    assert (outcome.status, "job is gone" in outcome.stderr) == (2, True)
