"""Samples are forks of a parent that has done the imports, where that is safe."""

from collections import Counter

import pytest

from tests.support import cudnn
from tests.support.wheels import FAST, SLOW, write_slugs, write_wheel

WITNESS = """
import os, slug
def bench_work():
    with open("seen", "a") as seen:
        print(slug.IMPORTED_BY, os.getpid(), file=seen)
    return slug.work
"""
SLUG = "import os, threading, time\nIMPORTED_BY = os.getpid()\n{}\ndef work(): time.sleep({})\n"


def write_slug(tool, version, on_import="", seconds=FAST):
    write_wheel(tool.wheelhouse, "slug", version, {"slug.py": SLUG.format(on_import, seconds)})
    tool.workload.write_text(WITNESS)


def seen(tool):
    return [line.split() for line in (tool.folder / "seen").read_text().splitlines()]


def test_each_confirming_sample_has_a_server_of_its_own(tool):
    write_slug(tool, "1.0", slow_import := "time.sleep(0.5)")
    write_slug(tool, "1.1", slow_import, SLOW)
    outcome = tool.measure("grid", "--pkg", "slug=1")
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.1")}
    watched = sum(bool(entry["sample"].get("uses")) for entry in tool.samples())
    assert sum(parent == own for parent, own in seen(tool)) == watched == 2
    slots = [entry["slot"] for entry in tool.samples() if entry["sample"].get("cases")]
    earlier = Counter()
    for slot, (parent, _) in zip(slots, seen(tool), strict=True):
        assert not (slot["independent"] and earlier[parent])
        earlier[parent] += 1
    assert sum(slot["independent"] for slot in slots) >= 6


def test_slow_imports_are_shared_between_samples(tool):
    write_slug(tool, "1.0", "time.sleep(0.5)")
    write_slug(tool, "1.1", "time.sleep(0.5)")
    assert tool.measure("grid", "--pkg", "slug=1").json["verdict"] == "clean"
    assert max(Counter(parent for parent, _ in seen(tool)).values()) > 1


@pytest.mark.parametrize(
    ("on_import", "options", "said"),
    [
        ("threading.Thread(target=time.sleep, args=[99]).start()", (), "imports start threads"),
        ("LOG = open('log', 'a')", (), "imports leave files open"),
        ("", ("--no-fork",), ""),
    ],
)
def test_each_sample_is_a_fresh_process_where_a_fork_is_unsafe(tool, on_import, options, said):
    write_slug(tool, "1.0", on_import)
    outcome = tool.measure("grid", "--pkg", "slug=1", *options)
    assert (outcome.statuses, said in outcome.stderr) == ({"1.0": "ok"}, True)
    assert all(parent == own for parent, own in seen(tool))


def test_a_slower_import_is_found(tool):
    write_slug(tool, "1.0")
    write_slug(tool, "1.1", "time.sleep(0.5)")
    findings = tool.measure("bisect", "--pkg", "slug=1").json["findings"]
    assert ("(import)", "first", "1.1") in {(f["case"], f["metric"], f["after"]) for f in findings}


def test_a_later_environment_starts_with_the_bytecode_of_its_shared_wheels(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST])
    write_wheel(tool.wheelhouse, "held", "1", {"held/__init__.py": ""})
    tool.workload.write_text("import held, slug\ndef bench_a(): return slug.work")
    for version in ("1.0", "1.1"):
        assert tool.measure("grid", "--pkg", f"slug={version}", "--with", "held").status == 0
    one, other = tool.cache.glob("envs/*/lib/*/site-packages/held/__pycache__/*.pyc")
    assert one.samefile(other)


def test_a_crash_that_does_not_repeat_is_flaky_and_its_last_lines_are_shown(tool):
    crash = "os.path.exists('once') or [open('once', 'w'), os.write(2, b'@a ```\\n'), os.abort()]"
    write_slugs(tool.wheelhouse, [FAST, f"{crash}; time.sleep({FAST})"])
    result = tool.measure("grid", "--pkg", "slug=1", "--budget", "8", "--markdown", "a.md").json
    case = result["cells"][1]["cases"]["work"]
    assert (case["flaky"], case["last_lines"]) == (True, ["@a ```"])
    assert "fails" not in {finding["kind"] for finding in result["findings"]}
    assert "````text\n@a ```\n````" in (tool.folder / "a.md").read_text()
    assert "\n    @a ```\n" in tool.run("report", "--verbose", "--cache-dir", tool.cache).stdout
    assert "@a ```" in next(tool.cache.glob("runs/*/logs/1.1.log")).read_text()


@cudnn.needs_compiler
def test_no_cold_call_pays_for_compiling_python(tool):
    """Between cuDNN releases, even the first round is timed."""
    for version in ("9.1.0.70", "9.2.0.82", "9.3.0.75"):
        cudnn.write_cudnn(tool.wheelhouse, version)
    write_wheel(tool.wheelhouse, "lazy", "1", {"lazy.py": ""})
    tool.workload.write_text("""
import importlib.util, os
def bench_a():
    with open("compiled", "a") as file:
        print(os.path.exists(importlib.util.find_spec("lazy").cached), file=file)
    return lambda: __import__("lazy") and None
""")
    tool.measure("grid", "--cudnn", "9", "--with", "lazy")
    assert "cold" in tool.samples()[2]["sample"]["cases"]["a"]["figures"]
    assert (tool.folder / "compiled").read_text().split().count("False") == 1
