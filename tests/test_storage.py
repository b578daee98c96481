import os
import subprocess
import time

import pytest

from tests.support.tool import finish, wait_until
from tests.support.venvs import make_venv, snapshot
from tests.support.wheels import FAST, write_slugs, write_wheel
from wheelbisect.config.quantities import parse_age, parse_size
from wheelbisect.errors import BadInputError

MIB = 2**20


def cache(tool, *arguments):
    outcome = tool.run("cache", *arguments, "--cache-dir", tool.cache, "--format", "json")
    assert outcome.status == 0, outcome.stderr
    return outcome.json


def counts(summary):
    return tuple(part["count"] for part in summary["parts"].values())


def du(folder):
    return int(subprocess.check_output(["du", "-sB1", folder]).split()[0])


def test_age_then_size_then_all(tool):
    """Three environments hold 4 MiB each of their own, and share 8 MiB."""
    write_wheel(tool.wheelhouse, "held", "1", {"held.bin": os.urandom(8 * MIB)})
    for minor in range(3):
        files = {"slug.py": "", "own.bin": os.urandom(4 * MIB)}
        write_wheel(tool.wheelhouse, "slug", f"1.{minor}", files)
    run = ("grid", "--pkg", "slug=1", "--with", "held")
    tool.workload.write_text("import unittest\ndef bench_a(): raise unittest.SkipTest('quick')")
    tool.measure(*run)
    info = cache(tool, "info")
    assert counts(info) == (4, 3, 1)
    assert 20 * MIB < info["total_bytes"] <= du(tool.cache) < info["total_bytes"] + MIB

    manifests = {
        next(file.parent.glob("lib/*/*/slug-*")).name[5:8]: file
        for file in tool.cache.glob("envs/*/wheelbisect.json")
    }
    for version, days in (("1.1", 40), ("1.0", 20)):
        os.utime(manifests[version], (time.time() - days * 86400,) * 2)
    before, aged = du(tool.cache), cache(tool, "prune", "--older-than", "30 Days")
    assert aged["removed"] == {"environments": 1, "wheels": 1}
    assert aged["freed_bytes"] == pytest.approx(before - du(tool.cache), abs=MIB / 16)
    assert cache(tool, "prune", "--max-size", "14MiB")["total_bytes"] <= 14 * MIB
    assert [version for version, file in manifests.items() if file.exists()] == ["1.2"]
    assert "Building environment" in (again := tool.measure(*run)).stderr
    assert set(again.statuses.values()) == {"unsupported"}

    assert counts(cache(tool, "clean")) == (0, 0, 2)
    assert counts(cache(tool, "clean", "--results")) == (0, 0, 0)
    assert du(tool.cache) < MIB / 8


def test_nothing_is_deleted_that_the_tool_did_not_make(tool):
    """As with --cache-dir ~/.cache, where pip's cache is the user's own."""
    write_slugs(tool.wheelhouse, [FAST])
    make_venv(base := tool.folder / "base", write_wheel(tool.folder, "own", "1", {"own/a.py": ""}))
    theirs = ["pip/http/file", "envs/mine/file", "runs/old/journal.jsonl", "notes", "answers/a"]
    for name in theirs:
        (tool.cache / name).parent.mkdir(parents=True, exist_ok=True)
        (tool.cache / name).write_text("mine")
    assert tool.measure("grid", "--pkg", "slug=1", "--base", base).status == 0
    (saved := next(tool.cache.glob("runs/2*")) / "report.md").write_text("mine")
    before, summary = snapshot(base), cache(tool, "clean", "--results")
    assert (counts(summary), snapshot(base)) == ((0, 0, 0), before)
    assert {(tool.cache / name).read_text() for name in (*theirs, saved)} == {"mine"}
    assert "pip is neither counted nor removed" in summary["warnings"][0]


def test_what_a_run_uses_is_skipped(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST])
    tool.measure("grid", "--pkg", "slug=1.1")
    source = "import os, time, slug\ndef bench_a():\n    open('waiting', 'w')\n"
    source += "    while not os.path.exists('go'): time.sleep(0.02)\n    return slug.work"
    tool.workload.write_text(source)
    process = tool.begin("grid", "--pkg", "slug=1.0")
    wait_until((tool.folder / "waiting").exists, process)
    summary = cache(tool, "clean", "--results")
    (tool.folder / "go").touch()
    assert finish(process).statuses == {"1.0": "ok"}
    assert summary["removed"] == {"environments": 1, "wheels": 1, "runs": 1}
    assert (summary["skipped"]["environments"], summary["skipped"]["runs"]) == (1, 1)


def test_an_absent_cache_stays_absent_and_prune_needs_a_limit(tool):
    assert (counts(cache(tool, "clean")), tool.cache.exists()) == ((0, 0, 0), False)
    assert tool.run("cache", "prune").status == 2


def test_ages_and_sizes_as_people_type_them():
    assert {parse_age(text) for text in ("2w", "14d", " 14 DAYS", "13d 24h")} == {14 * 86400}
    assert {parse_size(text, "") for text in ("2G", "2 gib", "2048M", "2.0GiB")} == {2**31}
    assert (parse_size("2GB", ""), parse_size("0", "")) == (2 * 10**9, 0)
    for text in ("30", "-1d", "", "1,5G"):
        for parse in (parse_age, lambda text: parse_size(text, "")):
            with pytest.raises(BadInputError):
                parse(text)
