"""A harness's JSON, and a server with its client."""

from tests.support.tool import processes_in
from tests.support.wheels import write_slugs

HARNESS = """
import json, slug
with open("out.json", "x") as file:
    rate = 50.0 if slug.MINOR else 100.0
    json.dump({"batch_size": 8, "p50_ms": 2.0, "tokens_per_s": rate, "recall": 0.5}, file)
"""
SERVER = """
import socket, sys, slug
print("loading the model")
slug.work()
with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    while True:
        with server.accept()[0] as connection:
            if connection.recv(1):
                connection.sendall(b"%d" % slug.MINOR)
"""
CLIENT = """
import socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
    connection.sendall(b"?")
    print('{"p50_ms": 2, "p99_ms": %d}' % (9 if int(connection.recv(1)) else 3))
"""


def serve(tool, *options):
    (tool.folder / "server.py").write_text(SERVER)
    (tool.folder / "client.py").write_text(CLIENT)
    job = "--serve", "exec python server.py {port}", "--", "python", "client.py", "{port}"
    return tool.measure("bisect", "--pkg=slug=1..", *options, *job).json


def test_each_figure_of_a_json_file_is_a_case_with_its_unit_and_direction(tool):
    write_slugs(tool.wheelhouse, ["pass"] * 2)
    (tool.folder / "harness.py").write_text(HARNESS)
    options = "--metrics-json=out.json", "--markdown=r.md", "--", "python", "harness.py"
    result = tool.measure("grid", "--pkg=slug=1..", *options).json
    assert [(f["case"], f["ratio"]) for f in result["findings"]] == [("tokens_per_s", 2)]
    assert list(result["cases"]) == ["harness", "p50_ms", "tokens_per_s"]
    assert (result["unclear_figures"], result["pins"]) == (["recall"], ["slug>=1.0,<1.1"])
    assert "100 tokens/s -\\> 50 tokens/s" in (tool.folder / "r.md").read_text()
    assert not (tool.folder / "out.json").exists()


def test_a_step_in_one_figure_of_a_served_job_is_named_and_no_server_is_left(tool):
    write_slugs(tool.wheelhouse, ["pass"] * 2)
    result = serve(tool, "--metrics-json=-")
    found = [(f["case"], f["ratio"]) for f in result["findings"] if f["metric"] == "wall"]
    assert found == [("p99_ms", 3)]
    assert "first" in result["cells"][0]["cases"]["client"]["metrics"]
    assert not processes_in(tool.folder)


def test_a_server_that_dies_or_never_comes_up_fails_with_its_last_lines(tool):
    write_slugs(tool.wheelhouse, ["raise SystemExit('no such operator')", 1000])
    reports = [cell["cases"]["client"] for cell in serve(tool, "--timeout=2")["cells"]]
    assert [(each["status"], each["last_lines"][-1]) for each in reports] == [
        ("crashed", "no such operator"),
        ("timeout", "loading the model"),
    ]
    assert not processes_in(tool.folder)
