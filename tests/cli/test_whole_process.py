"""Scripts and commands, timed as whole processes."""

import os
import sys

import pytest

from tests.support import cudnn
from tests.support.wheels import FAST, SLOW, write_slugs, write_wheel

RATE = "import slug\nprint('rate: 1')\nprint('rate:', '1,200.5' if slug.MINOR < 2 else 300, 'it/s')"
QUICK = ("--metric", r"rate: ([\d.,]+)")


def run(tool, source, *options, releases=(0,), **variables):
    write_slugs(tool.wheelhouse, releases)
    tool.workload.write_text(source)
    return tool.measure("bisect", "--pkg", "slug=1..", *options, **variables)


def test_script_is_bisected_by_wall_time(tool):
    outcome = run(tool, "import slug\nslug.work()", releases=[0, 1])
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.1")}
    assert outcome.json["findings"][0]["metric"] == "wall"
    assert outcome.json["pins"] == ["slug>=1.0,<1.1"]
    metrics = outcome.json["cells"][-1]["cases"]["job"]["metrics"]
    assert set(metrics) == {"wall", "cold", "memory"}
    assert metrics["wall"]["median"] >= 1


@pytest.mark.parametrize("options", [["--higher-is-better"], []])
def test_figure_from_the_jobs_output(tool, options):
    kind, ratio = "slower", 1200.5 / 300
    command = ["--markdown", "r.md", "--", "python", "job.py"]
    result = run(tool, RATE, *QUICK, *options, *command, releases=[0] * 3).json
    (finding,) = result["findings"]
    assert (finding["kind"], finding["after"]) == (kind, "1.2")
    assert finding["ratio"] == pytest.approx(ratio, rel=1e-4)
    assert result["cells"][0]["cases"]["job"]["metrics"]["wall"]["median"] == pytest.approx(1200.5)
    report = (tool.folder / "r.md").read_text()
    assert "| inverse ratio |" in report
    assert "after / before" not in report


def test_entry_point_and_dependencies_come_from_the_environment(tool):
    scripts = "[console_scripts]\nrunner = runner:main\n"
    source = "import slug, sys, runpy\ndef main(): runpy.run_path(sys.argv[1])"
    files = {"runner.py": source, "runner-1.dist-info/entry_points.txt": scripts}
    write_wheel(tool.wheelhouse, "runner", "1", files)
    write_wheel(tool.wheelhouse, "helper", "1", {"helper.py": ""})
    (tool.folder / "needs.txt").write_text("runner\nslug==9.9\n")
    job = f"# /// script\n# dependencies = ['helper']\n# ///\nimport helper\n{RATE}"
    options = ["--with-requirements", "needs.txt", *QUICK, "--", "runner", "job.py"]
    result = run(tool, job, *options, releases=[0, 0]).json
    assert (result["verdict"], result["fixed"]) == ("clean", {"helper": "1", "runner": "1"})


@pytest.mark.parametrize(
    ("source", "status", "detail"),
    [
        ("print('no figure')", "crashed", "nothing that matches"),
        ("print('rate: 0.0')", "crashed", "above zero"),
        ("print('rate: 1,5')", "crashed", "not a number"),
        ("raise SystemExit('no data')", "crashed", "status 1: no data"),
        ("raise MemoryError", "out-of-memory", "MemoryError"),
        ("import absent", "crashed", "--with-requirements"),
    ],
)
def test_job_that_fails(tool, source, status, detail):
    outcome = run(tool, source, *QUICK)
    assert (outcome.status, outcome.statuses) == (4, {"1.0": status})
    assert detail in outcome.stderr


def test_job_that_leaves_the_environment_is_void(tool):
    (tool.folder / "elsewhere").mkdir()
    (tool.folder / "elsewhere/slug.py").write_text("import os; os._exit(0)")
    outcome = run(tool, "", "--", "sh", "-c", f"cd elsewhere && {sys.executable} -c 'import slug'")
    assert outcome.statuses == {"1.0": "wrong-library"}
    assert "elsewhere/slug.py was imported" in outcome.stderr


def test_job_that_gives_no_proof_is_never_clean(tool):
    result = run(tool, "", *QUICK, "--", "echo", "rate: 3", releases=[0, 0]).json
    assert (result["verdict"], result["unproven"], result["pins"]) == ("inconclusive", ["echo"], [])
    assert "There is no proof of what echo ran" in result["notes"][0]


def test_jobs_own_sitecustomize_still_runs(tool):
    (tool.folder / "mine").mkdir()
    (tool.folder / "mine/sitecustomize.py").write_text("print('rate: 7')")
    path = os.pathsep.join([str(tool.checkout), "mine"])
    options = [*QUICK, "--json", "r.json"]
    outcome = run(tool, "pass", *options, PYTHONPATH=path)
    assert '"median": 7.0' in outcome.stdout
    assert "No case imported slug." in outcome.stdout


def test_secret_argument_reaches_no_report(tool):
    outcome = run(tool, "import sys; sys.exit(sys.argv[2])", "--", "job.py", "--token", "hf_abc123")
    assert outcome.status == 4
    kept = [path.read_text() for path in tool.cache.glob("runs/**/*") if path.is_file()]
    assert "hf_abc123" not in "".join([*kept, outcome.stdout, outcome.stderr])


@cudnn.needs_compiler
@pytest.mark.parametrize("foreign", [False, True])
def test_proof_covers_a_grandchild_that_ends_abruptly(tool, foreign):
    cudnn.write_cudnn(tool.wheelhouse, "9.1.0.70", FAST)
    cudnn.write_cudnn(tool.wheelhouse, "9.5.1.17", SLOW)
    system = cudnn.install_system_cudnn(tool.folder / "system", "9.3.0")
    library = system / "libcudnn.so.9" if foreign else "libcudnn.so.9"
    child = (
        f"import ctypes, os; print('rate:', ctypes.CDLL('{library}').cudnnConvolve()); os._exit(0)"
    )
    tool.workload.write_text(f'import subprocess; subprocess.run(["python", "-Iuc", "{child}"])')
    outcome = tool.measure("grid", "--cudnn", "9", *QUICK, LD_LIBRARY_PATH=str(system))
    if foreign:
        assert set(outcome.statuses.values()) == {"wrong-library"}
        assert f"{system}/libcudnn.so.9.3.0" in outcome.stderr
    else:
        assert outcome.json["findings"][0]["ratio"] == pytest.approx(5)
        assert outcome.json["pins"] == ["nvidia-cudnn-cu12>=9.1.0.70,<9.5.1.17"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["1.1"], "unexpected argument '1.1'"),
        (["--", "python job.py"], "separate words"),
        (["--", "python", "-u", "jbo.py"], "no script jbo.py"),
        (["--", sys.executable, "job.py"], "same interpreter for every release"),
        (["--", "A=1", "python", "job.py"], "starts with a variable"),
        (["--metric", "x"], "this run has none"),
        (["--metric", "(", "--", "true"], "no regular expression"),
        (["--metric", "(a)(b)", "--", "true"], "2 groups"),
        (["--higher-is-better"], "needs --metric"),
    ],
)
def test_bad_input(tool, options, cause):
    outcome = tool.measure("grid", "--pkg", "slug=1", *options)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert cause in outcome.stderr
