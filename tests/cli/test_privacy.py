"""No output holds a credential or a value of the user's, and the upstream report no job's text."""

import json

import pytest

from tests.support.server import serve_index
from tests.support.wheels import write_slugs, write_wheel

VARIABLES = {"SERVICE_AUTH": "svc-4471-qq", "CUSTOMER": "Jane Quimby"}
LIBRARY = """
def send(headers, **more):
    if {fails}:
        raise ValueError(f"refused Zebulon {{headers}} {{list(more.values())}}")
"""
JOB = """
import os, slug

def bench_payroll():
    headers = {"Authorization": "Bearer eyJhb." + "b2d9", "X-Api-Key": "k-" + "77120"}
    headers["Cookie"] = "sid=" + "c00k1e"
    more = {name.lower(): os.environ[name] for name in ("SERVICE_AUTH", "CUSTOMER")}
    return lambda: slug.send(headers, **more)
"""


def written(tool, *outcomes):
    files = [*tool.folder.glob("run.*"), *tool.folder.glob("out/*"), *tool.cache.glob("runs/**/*")]
    texts = {str(f): f.read_text(errors="replace") for f in files if f.is_file()}
    return texts | {f"printed {n}": each.stdout + each.stderr for n, each in enumerate(outcomes)}


def leaks(texts, *secrets):
    return [(name, each) for name, text in texts.items() for each in secrets if each in text]


def search(tool, *options, **variables):
    outputs = "--json", "run.json", "--markdown", "run.md", "--csv", "run.csv"
    return tool.measure("bisect", "--pkg", "slug=1", "--pass-fail", *outputs, *options, **variables)


def test_error_that_quotes_a_request(tool):
    for minor in (0, 1):
        write_wheel(tool.wheelhouse, "slug", f"1.{minor}", {"slug.py": LIBRARY.format(fails=minor)})
    tool.profiles = True
    tool.workload.write_text(JOB)
    found = search(tool, **VARIABLES)
    explained = tool.run(
        "explain", "run.json", "--dest", "out", "--format", "markdown", **VARIABLES
    )
    texts = written(tool, found, explained, tool.run("report", "run.json", "--verbose"))
    assert not leaks(texts, "eyJhb.b2d9", "k-77120", "c00k1e", *VARIABLES.values())
    assert "refused Zebulon" in found.json["findings"][0]["detail"]
    report = (tool.folder / "out/report.md").read_text()
    assert report == explained.stdout
    assert "ValueError in send (slug.py, line 4)" in report
    assert not leaks({"report": report}, "Zebulon", "refused", "payroll", "job.py")


def test_lines_that_differ_are_masked_and_never_go_upstream(tool):
    write_slugs(tool.wheelhouse, ["pass", "pass"])
    source = "import os, slug\nprint(os.environ['CUSTOMER'], ['Zebra', 'Zebulon'][slug.MINOR])"
    tool.workload.write_text(source)
    found = search(tool, "--", "python", "job.py", **VARIABLES)
    explained = tool.run("explain", "run.json", "--dest", "out", **VARIABLES)
    assert not leaks(written(tool, found, explained), "Quimby")
    assert "+ **** Zebulon" in (tool.folder / "run.md").read_text()
    report = (tool.folder / "out/report.md").read_text()
    assert "its result differs" in report
    assert "Zeb" not in report


def test_credentials_among_the_arguments_which_the_job_echoes(tool):
    write_slugs(tool.wheelhouse, ["pass", "raise ValueError"])
    tool.workload.write_text("import slug, sys\nprint(sys.argv, sys.argv[2][-9:])\nslug.work()")
    arguments = ["-H", "Authorization: Bearer hdr-31337", "--auth", "me:pw", "-u", "you:hunter2"]
    found = search(tool, "--", "python", "job.py", *arguments, "--token", "t0k")
    assert found.json["findings"][0]["kind"] == "fails"
    assert not leaks(written(tool, found), "hdr-31337", "me:pw", "hunter2", "'t0k", " t0k", '"t0k')


def test_variable_in_a_command_leaves_it_fit_for_explain(tool):
    write_slugs(tool.wheelhouse, ["pass", "raise ValueError(os.environ['DATA_DIR'])"])
    tool.workload.write_text("import slug\nslug.work()")
    variables = {"DATA_DIR": "/data/acme", "WORKDIR": str(tool.folder), "SCRIPT": "job.py"}
    found = search(tool, "--", "python", "-u", "job.py", "--data", "/data/acme", **variables).json
    assert found["reproduce"][-4:] == ["-u", "job.py", "--data", "/data/acme"]
    assert "acme" not in json.dumps([found["findings"], found["cells"]])
    assert tool.run("explain", "run.json", "--dest", "out", **variables).status == 0


@pytest.mark.parametrize("path", ["/Zk3vQ9xTb7LmW2pd/simple", "/t/plainword/simple"])
def test_token_in_an_indexs_path(tool, path):
    write_slugs(tool.wheelhouse, ["pass", "raise ValueError"])
    with serve_index(tool.wheelhouse) as url:
        tool.index = url.replace("/simple", path)
        found = search(tool)
    assert found.json["findings"]
    assert not leaks(written(tool, found), path.split("/")[-2])


def test_variable_in_a_returned_value(tool):
    write_slugs(tool.wheelhouse, ["pass", "pass"])
    call = "lambda: os.environ['CUSTOMER'] + ' ' + 'ab'[slug.MINOR]"
    tool.workload.write_text(f"import os, slug\ndef bench_a():\n    return {call}")
    found = search(tool, **VARIABLES)
    assert found.json["findings"]
    assert not leaks(written(tool, found), "Quimby")


def test_variable_in_the_line_of_a_figure(tool):
    write_slugs(tool.wheelhouse, ["pass", "pass"])
    tool.workload.write_text("import os, slug\nprint(os.environ['CUSTOMER'], 'took 3 ms')")
    job = "--metric", r"(\d+) ms", "--", "python", "job.py"
    found = tool.measure("grid", "--pkg", "slug=1", *job, **VARIABLES)
    assert "took 3 ms" in json.dumps(found.json)
    assert not leaks(written(tool, found), "Quimby")
