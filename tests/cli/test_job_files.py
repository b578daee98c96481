"""Files that a job makes in its folder, through which one release could feed the others."""

import pytest

from tests.support.wheels import FAST, SLOW, write_slugs

# Whoever runs first decides how long every call takes.
CACHING = """
import pathlib, time, slug
def bench_work():
    plan = {place} / "plans/plan.txt"
    if not plan.exists():
        plan.parent.mkdir(exist_ok=True)
        plan.write_text(str([{fast}, {slow}][slug.MINOR]))
    seconds = float(plan.read_text()) * int(open("../" + pathlib.Path.cwd().name + "/input").read())
    return lambda: time.sleep(seconds)
"""


def bisect(tool, source, *options, **variables):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    tool.workload.write_text(source)
    return tool.measure("bisect", "--pkg", "slug=1", *options, **variables)


def caching(tool, place):
    (tool.folder / "input").write_text("1")
    return bisect(tool, CACHING.format(place=place, fast=FAST, slow=SLOW))


def test_each_environment_gets_its_own_cached_file_also_in_a_later_run(tool):
    for _ in range(2):
        outcome = caching(tool, "pathlib.Path()")
        assert outcome.boundaries == {("slug", "slower", "1.0", "1.1")}
        assert outcome.json["caveats"][0].startswith("The job creates plans, so each environment")
    assert tool.run("cache", "clean", "--results", "--cache-dir", tool.cache).status == 0
    assert (tool.folder / "plans/plan.txt").read_text() == str(FAST)
    assert (tool.folder / "input").read_text() == "1"


def test_file_that_cannot_be_kept_apart_withholds_the_verdict_until_it_is_an_input(tool):
    result = caching(tool, "pathlib.Path(__file__).parent").json
    assert (result["verdict"], result["pins"]) == ("inconclusive", [])
    assert result["reason"] == "every environment read plans/plan.txt, which one of them made"
    (tool.folder / "plans/plan.txt").touch()
    assert "plan.txt" not in caching(tool, "pathlib.Path(__file__).parent").json["reason"]


def test_job_that_always_reads_what_the_last_sample_left_comes_to_an_end(tool):
    source = "import glob, time, slug\nfor old in sorted(glob.glob(__file__ + '.*'))[-1:]:\n"
    source += "    open(old).read()\nopen(f'{__file__}.{time.time_ns()}', 'w')\n"
    result = bisect(tool, source + "def bench_work(): return slug.work").json
    assert result["verdict"] == "inconclusive"
    assert result["reason"].startswith("every environment read job.py.")


def test_mark_that_is_only_looked_for_is_kept_apart_too(tool):
    source = "import os, slug\nif not os.path.exists('done'): open('done', 'w')\n"
    outcome = bisect(tool, source + "def bench_work(): return slug.work")
    assert outcome.json["caveats"][0].startswith("The job creates done, so each environment")


def test_job_with_its_own_figure_does_its_work_in_every_sample(tool):
    source = "import os, slug\nprint(1 if os.path.exists('result') else [5, 50][slug.MINOR])\n"
    source += "open('result').read() if os.path.exists('result') else open('result', 'w')"
    (finding,) = bisect(tool, source, "--metric", r"\d+").json["findings"]
    assert finding["ratio"] == pytest.approx(10)


def test_users_caches_are_not_the_jobs_even_if_it_runs_from_home(tool):
    source = "import pathlib, slug\nmodel = pathlib.Path('~/.models').expanduser()\n"
    source += "model.read_text() if model.exists() else model.write_text('weights')\n"
    outcome = bisect(tool, source + "def bench_work(): return slug.work", HOME=str(tool.folder))
    assert outcome.json["pins"] == ["slug>=1.0,<1.1"]


@pytest.mark.parametrize("name", ["'log'", "f'{__file__}.{os.getpid()}.log'"])
def test_file_that_is_only_written_costs_nothing(tool, name):
    source = f"import os, slug\ndef bench_work():\n    print(1, file=open({name}, 'a'))\n"
    outcome = bisect(tool, source + "    return slug.work")
    assert outcome.json["pins"] == ["slug>=1.0,<1.1"]
    assert "creates" not in outcome.stderr
