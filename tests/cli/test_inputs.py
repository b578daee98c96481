"""No output replaces an input, and `explain` gives the job the input that it had."""

import subprocess

import pytest

from tests.support.tool import finish
from tests.support.wheels import FAST, write_slugs

FILES = {
    "old.txt": "slug==1.0\n",
    "new.txt": "-r inner.txt\n",
    "inner.txt": "slug==1.1\n",
    "matrix.toml": 'pkg = ["slug=1"]\n',
    "data.csv": "a,b\n",
    "app/pyproject.toml": '[project]\nname = "app"\nversion = "1"\n',
}
STATES = "--good", "old.txt", "--bad", "new.txt"
RANGE = "--pkg", "slug=1"


@pytest.fixture(autouse=True)
def files(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST])
    (tool.folder / "app").mkdir()
    for name, text in FILES.items():
        (tool.folder / name).write_text(text)
    yield
    assert {name: (tool.folder / name).read_text() for name in FILES} == FILES


@pytest.mark.parametrize(
    "arguments",
    [
        (*STATES, "--pins", "new.txt"),
        (*STATES, "--json", "app/../old.txt"),
        (*STATES, "--pins", "inner.txt"),
        (*STATES, "--pins", "link"),
        (*RANGE, "--with-requirements", "old.txt", "--pins", "old.txt"),
        (*RANGE, "--markdown", "job.py"),
        (*RANGE, "--project", "app", "--pins", "app/pyproject.toml"),
        (*RANGE, "--csv", "data.csv", "--", "python", "-m", "slug", "--table=data.csv"),
        ("--matrix", "matrix.toml", "--json", "matrix.toml"),
    ],
)
def test_output_that_is_an_input_is_refused_at_once(tool, arguments):
    (tool.folder / "link").symlink_to("new.txt")
    outcome = tool.measure("bisect", *arguments)
    assert (outcome.status, "which is an input" in outcome.stderr) == (2, True)
    assert not tool.samples()


def test_standard_input_is_an_input(tool):
    with (tool.folder / "data.csv").open() as file:
        outcome = finish(tool.start(*tool.arguments("grid", *RANGE, "--csv=data.csv"), stdin=file))
    assert (outcome.status, "which is an input" in outcome.stderr) == (2, True)


def test_file_that_the_job_turns_out_to_read_is_kept_and_so_is_the_result(tool):
    job = "--", "python", "-c", "import slug; open('data.csv').read()"
    outcome = tool.measure("grid", *RANGE, "--pass-fail", "--csv=data.csv", *job)
    assert (outcome.status, "which is an input" in outcome.stderr) == (4, True)
    assert outcome.json["verdict"] == "clean"


def test_later_commands_spare_the_inputs_of_the_run(tool):
    (tool.folder / "report.md").write_text("import slug\nassert not slug.MINOR")
    tool.measure("bisect", *STATES, "--pass-fail", "--json=r.json", "--", "python", "report.md")
    for arguments in (("report", "--pins", "new.txt"), ("explain", "--dest", ".")):
        outcome = tool.run(*arguments, "r.json", "--cache-dir", tool.cache)
        assert (outcome.status, "which is an input" in outcome.stderr) == (2, True)


@pytest.mark.parametrize("is_piped", [False, True])
def test_explain_gives_the_job_its_standard_input(tool, is_piped):
    tool.workload.write_text("import sys, slug\nassert len(sys.stdin.read()) == 4 + slug.MINOR")
    arguments = tool.arguments("bisect", *RANGE, "--pass-fail", "--", "python", "job.py")
    explain = "explain", "--dest", "out", "--cache-dir", tool.cache, "--format", "json"

    def run_with_input(arguments):
        with subprocess.Popen(["cat", tool.folder / "data.csv"], stdout=subprocess.PIPE) as cat:
            return finish(tool.start(*arguments, stdin=cat.stdout))

    if is_piped:
        run_with_input(arguments)
        assert "Give it again" in tool.run(*explain).stderr
        explained = run_with_input(explain)
    else:
        with (tool.folder / "data.csv").open() as file:
            finish(tool.start(*arguments, stdin=file))
        explained = tool.run(*explain)
        report = tool.run("report", "--cache-dir", tool.cache, "--format", "markdown")
        assert "< data.csv" in report.stdout
    (finding,) = explained.json["findings"]
    assert finding["caveats"] == []
