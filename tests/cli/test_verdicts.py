"""Ordinary work on which a verdict or a pin could come out wrong."""

import pytest

from tests.support.venvs import make_venv
from tests.support.wheels import FAST, SLOW, write_slugs, write_wheel


def bisect(tool, releases, *options, source=None, axis="slug=1"):
    write_slugs(tool.wheelhouse, releases)
    if source:
        tool.workload.write_text(source)
    return tool.measure("bisect", "--pkg", axis, *options)


@pytest.mark.parametrize(
    ("releases", "status", "pin"),
    [
        ([FAST, SLOW, SLOW], 1, "slug>=1.0,<1.1"),
        (["return 1", "return 2", "return 2"], 1, "slug>=1.0,<1.1"),
        ([SLOW, SLOW, "time.sleep(0)"], 0, "slug==1.2"),
    ],
    ids=["slow", "wrong", "fast"],
)
def test_base_that_holds_the_newest_release(tool, releases, status, pin):
    write_slugs(tool.wheelhouse, releases)
    make_venv(tool.folder / "base", *tool.wheelhouse.glob("slug-1.2-*"))
    outcome = tool.measure("bisect", "--pkg", "slug=1", "--base", "base", "--check")
    assert (outcome.status, outcome.json["pins"]) == (status, [pin])


def test_loss_after_a_larger_gain_is_a_regression(tool):
    result = bisect(tool, [3 * SLOW, FAST, SLOW]).json
    assert (result["verdict"], result["pins"]) == ("regression", ["slug>=1.0,<1.2"])
    assert "--baseline" not in result["reproduce"]  # against which nothing is worse


def test_pin_admits_nothing_that_the_user_excluded(tool):
    result = bisect(tool, [FAST, FAST, FAST, SLOW], axis="slug=1.0..1.3,!=1.1").json
    assert result["pins"] == ["slug>=1.0,<1.3,!=1.1"]


def test_pair_among_three_axes_names_and_pins_only_the_two(tool):
    for name in ("slug", "snail", "worm"):
        write_slugs(tool.wheelhouse, ["pass"] * 2, name)
    seconds = f"{SLOW} if slug.MINOR and snail.MINOR else {FAST}"
    source = f"import time, slug, snail, worm\ndef bench_a(): return lambda: time.sleep({seconds})"
    tool.workload.write_text(source)
    result = tool.measure("bisect", "--pkg=slug=1", "--pkg=snail=1", "--pkg=worm=1").json
    given = [f["given"] for f in result["findings"] if f["metric"] == "steady"]
    assert given == [{"snail": "1.1"}, {"slug": "1.1"}]
    assert result["pins"] == ["slug>=1.0,<=1.1", "snail>=1.0,<1.1"]
    assert result["tested"] == ["worm>=1.0,<=1.1"]


def test_nightlies_between_two_ends_are_bisected(tool):
    for number in range(1, 7):
        source = f"import time\nwork = lambda: time.sleep({SLOW if number > 3 else FAST})"
        write_wheel(tool.wheelhouse, "slug", f"1.0.dev{number}", {"slug.py": source})
    outcome = tool.measure("bisect", "--pkg", "slug=1.0.dev1..1.0.dev6")
    assert outcome.boundaries == {("slug", "slower", "1.0.dev3", "1.0.dev4")}
    assert outcome.json["pins"] == ["slug>=1.0.dev1,<1.0.dev4"]


@pytest.mark.parametrize(
    ("options", "held"),
    [
        (["slug=1.0..1.2"], ["1.0", "1.1", "1.2"]),
        (["slug=1.0..1.2", "--pre"], ["1.0", "1.1rc1", "1.1", "1.2rc1", "1.2"]),
        (["slug=1.0..1.2rc1"], ["1.0", "1.1rc1", "1.1", "1.2rc1"]),
        (["slug>=1.1rc1"], ["1.1rc1", "1.1", "1.2rc1", "1.2"]),
        (["slug=1.1rc1,1.2"], ["1.1rc1", "1.2"]),
    ],
)
def test_which_ranges_hold_pre_releases(tool, options, held):
    for version in ("1.0", "1.1rc1", "1.1", "1.2rc1", "1.2"):
        write_wheel(tool.wheelhouse, "slug", version)
    assert tool.measure("plan", "--pkg", *options).json["axes"] == {"slug": held}


def test_nightly_may_require_another(tool):
    write_wheel(tool.wheelhouse, "slug", "1.0.dev1", requires=["shell>=2.0.dev1"])
    for version in ("1.0", "2.0.dev1"):
        write_wheel(tool.wheelhouse, "shell", version)
    assert tool.measure("plan", "--pkg", "slug=1", "--pre").json["fixed"] == {"shell": "2.0.dev1"}


@pytest.mark.parametrize(
    "refusal", ["RuntimeError('CUDNN_STATUS_VERSION_MISMATCH')", "unittest.SkipTest('gone')"]
)
def test_case_that_did_no_work_in_one_release_supports_no_clean(tool, refusal):
    source = "import unittest, slug\ndef bench_a(): return slug.work\ndef bench_b():\n"
    source += f"    if slug.MINOR: raise {refusal}\n    return slug.work"
    result = bisect(tool, [FAST, FAST], source=source).json
    assert (result["verdict"], result["pins"]) == ("inconclusive", [])
    assert result["reason"] == "b did no work with slug 1.1"


def test_job_that_never_imports_the_axis_is_not_clean(tool):
    source = f"import time\ndef bench_a(): return lambda: time.sleep({FAST})"
    result = bisect(tool, [FAST, SLOW], source=source).json
    assert (result["verdict"], result["reason"]) == ("inconclusive", "no case used slug")


@pytest.mark.parametrize(
    ("releases", "source", "said"),
    [
        ([0.4, "raise SystemExit"], "import slug\nslug.work()", "status 0 at job.py:2"),
        (
            ["return False", "return True"],
            "import time, slug\nif slug.work():\n    time.sleep(0.4)\nprint('done')",
            "never reached job.py:3",
        ),
    ],
    ids=["newer exits", "older passes over"],
)
def test_job_that_ends_early_is_neither_faster_nor_slower(tool, releases, source, said):
    result = bisect(tool, releases, source=source).json
    assert (result["verdict"], result["findings"], result["pins"]) == ("inconclusive", [], [])
    assert said in " ".join(result["caveats"])


@pytest.mark.parametrize(
    ("releases", "source"),
    [
        ([0, 60], "import sys, slug\nsys.exit(slug.work())"),
        (
            [0, "raise ImportError"],
            "import time, slug\ntry:\n    slug.work()\nexcept ImportError:\n    time.sleep(0.4)",
        ),
    ],
    ids=["cut off before its exit", "falls back"],
)
def test_job_that_is_slow_on_other_lines_is_still_slow(tool, releases, source):
    assert bisect(tool, releases, source=source).json["pins"] == ["slug>=1.0,<1.1"]


@pytest.mark.parametrize(
    "source",
    [
        "import slug\ndef test_work(benchmark):\n    benchmark(slug.work)",
        "import slug\nSIZES = list(range(3))\nclass Suite:\n    def time_work(self): slug.work()",
        "import slug\ndef main():\n    slug.work()",
    ],
    ids=["pytest", "asv", "never called"],
)
@pytest.mark.parametrize("options", [(), ("--", "python", "job.py")])
def test_file_that_would_run_none_of_its_functions_is_refused(tool, source, options):
    outcome = bisect(tool, [FAST, SLOW], *options, source=source)
    assert (outcome.status, "calls none of them" in outcome.stderr) == (2, True)


VALUES = """
import dataclasses, datetime, slug
class Key(int):
    def __repr__(self): return f"Key({int(self)})"
Score = dataclasses.make_dataclass("Score", ["value"])
def pick(*values): return lambda: values[slug.MINOR]
def bench_pair(): return pick((50000, 0.93), (50000, 0.31))
def bench_infinity(): return pick(float("-inf"), float("inf"))
def bench_other(): return pick([1, 2], object())
def bench_record(): return pick(Score(1), Score(2))
def bench_day(): return pick(datetime.date(2024, 5, 1), datetime.date(2024, 1, 5))
def bench_keys(): return pick({1: 2}, {Key(1): 2})
def bench_opaque(): return object
"""


def test_returned_values(tool):
    result = bisect(tool, [0, 0], "--markdown", "r.md", source=VALUES).json
    wrong = {f["case"] for f in result["findings"] if f["kind"] == "wrong-result"}
    assert wrong == {"pair", "infinity", "other", "record", "day"}
    caveat = next(text for text in result["caveats"] if "wrong results" in text)
    assert caveat in (tool.folder / "r.md").read_text()
    assert "opaque (it returns object)" in caveat


@pytest.mark.parametrize(
    ("lines", "options", "ratio"),
    [
        (["1,050.0 it/s", "50.0 it/s"], [r"([\d.]+) it/s", "--higher-is-better"], 21),
        (["t=9e-05", "t=0.0009"], [r"t=([\d.]+)"], 10),
        (["2.00it/s", "2.00s/it"], [r"([\d.]+)it/s", "--higher-is-better"], 4),
        (["t=550us", "t=1.10ms"], [r"t=([\d.]+)"], 2),
        (["t=3", "t=nan"], [r"t=([\d.]+)"], None),
    ],
)
def test_own_figure_is_read_whole_and_in_its_unit(tool, lines, options, ratio):
    source = f"import slug\nprint({lines[0]!r})\nprint({lines!r}[slug.MINOR])"
    result = bisect(tool, [0, 0], "--markdown", "r.md", "--metric", *options, source=source).json
    (finding,) = result["findings"]
    assert (result["verdict"], finding["ratio"]) == ("regression", pytest.approx(ratio))
    shown = (tool.folder / "r.md").read_text()
    assert all(f"slug 1.{n}: {line}" in shown for n, line in enumerate(lines[: 2 if ratio else 1]))


def test_failing_job_leaks_no_secret_and_no_control_character(tool, monkeypatch):
    secrets = {"HF_TOKEN": "back\\slash-secret", "DB_PASS": "swordfish", "GH_PAT": "ghp_abcdef"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    crash = f"raise ValueError('\\x1b[2J\\x07' + repr([os.environ[n] for n in {[*secrets]}]))"
    outcome = bisect(tool, [FAST, crash], "--csv", "r.csv")
    table = (tool.folder / "r.csv").read_text()
    assert "ValueError:  [2J ['****', '****', '****']" in table
    kept = outcome.stdout + outcome.stderr + tool.kept_bytes().decode(errors="replace")
    assert not [word for word in ("slash-secret", "swordfish", "ghp_abcdef") if word in kept]
