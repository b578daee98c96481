"""`report`, and what a report may hold."""

import json
import re
import socket
import subprocess
import sys

import pytest

from tests.support.wheels import write_slugs, write_wheel

FILES = {"json": "json", "markdown": "md", "csv": "csv", "plot": "svg", "pins": "txt"}


def files(stem):
    return [word for flag, suffix in FILES.items() for word in (f"--{flag}", f"{stem}.{suffix}")]


def test_every_format_is_rendered_again_as_the_first_time(tool):
    write_slugs(tool.wheelhouse, ["return 1", "return 2"])
    first = tool.measure("grid", "--pkg", "slug=1", *files("first"), "--format", "table")
    cache = ("--cache-dir", tool.cache)
    (listed,) = tool.run("report", "--list", *cache, "--format", "json").json["runs"]
    assert (listed["state"], listed["verdict"]) == ("finished", "regression")
    saved = tool.folder / "saved.json"
    saved.write_text((tool.folder / "first.json").read_text(), "utf-8-sig", newline="\r\n")
    again = tool.run("report", saved, *files("again"), "--check")
    assert (again.status, again.stdout) == (1, first.stdout)
    for suffix in FILES.values():
        old, new = ((tool.folder / f"{stem}.{suffix}").read_bytes() for stem in ("first", "again"))
        assert old == new
    for run in ([], [listed["run"][:12]]):
        assert tool.run("report", *run, *cache).stdout == first.stdout


def test_stopped_run_can_be_rendered(tool):
    write_slugs(tool.wheelhouse, ["return 1"])
    first = tool.measure("grid", "--pkg", "slug=1", "--budget", "0.001")
    assert tool.run("report", "--cache-dir", tool.cache, "--format", "json").stdout == first.stdout


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"format": 2, "cells": "new"}, [], "has format 2, and this wheelbisect reads up to 1"),
        ({"cells": None}, [], "is no result of a run"),
        ({"axes": {"other": ["1"]}}, [], "does not match its axes"),
        ({}, ["--markdown", "r.json"], "would overwrite the result"),
        ({}, ["--plot", "r.jpg"], "no PNG or SVG"),
    ],
)
def test_refusals(tool, change, options, cause):
    stored = json.loads((tool.checkout / "tests/render/format-1.json").read_text())
    (tool.folder / "r.json").write_text(json.dumps(stored | change))
    outcome = tool.run("report", "r.json", *options)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert cause in outcome.stderr


def test_report_names_no_home_or_host_and_its_command_makes_the_same_cells(tool):
    failure = "raise OSError(f'no {os.environ[\"HOME\"]}/data on {os.uname().nodename}')"
    write_slugs(tool.wheelhouse, ["return 1", failure, "return 1"])
    write_wheel(tool.wheelhouse, "held", "1.0")
    write_wheel(tool.wheelhouse, "slug", "1.0.1")
    options = ["--pkg", "slug=1..,!=1.0.1", "--with", "held", "--markdown", "r.md"]
    first = tool.measure("grid", *options, HOME=str(tool.folder)).json
    report = (tool.folder / "r.md").read_text()
    assert r"no \~/data on HOST" in report
    assert str(tool.folder) not in report
    assert not re.search(rf"on {re.escape(socket.gethostname())}\b", report)
    write_wheel(tool.wheelhouse, "held", "2.0")
    write_wheel(tool.wheelhouse, "slug", "1.3")
    command = re.search(r"```sh\nwheelbisect grid (.*?)\n```", report, re.DOTALL)[1]
    line = f'"{sys.executable}" -m wheelbisect plan {command} --no-index --find-links wheels'
    line = f'PYTHONPATH="{tool.checkout}" {line} --format json'
    again = json.loads(subprocess.check_output(["sh", "-c", line], cwd=tool.folder))
    assert [again[key] for key in ("axes", "fixed", "cases")] == [
        first[key] for key in ("axes", "fixed", "cases")
    ]


def test_accents_survive_an_ascii_locale(tool):
    stored = (tool.checkout / "tests/render/format-1.json").read_text()
    (tool.folder / "r.json").write_text(stored.replace("whisper", "café"), encoding="utf-8")
    outcome = tool.run("report", "r.json", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert (outcome.status, "café" in outcome.stdout) == (0, True)
