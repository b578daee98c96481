"""Old releases that need the dependencies of their day. `shell` 2.0 has dropped `OLD`."""

import pytest

from tests.support.wheels import FAST, SLOW, write_dated_index, write_wheel

DAYS = {"shell-1.0": "2020-01-01", "shell-1.5": "2020-06-01", "shell-2.0": "2022-01-01"}
DAYS |= {f"slug-1.{minor}": f"{2020 + minor}-03-01" for minor in range(3)}


def publish(tool, needs, seconds=(FAST, FAST, SLOW), requires=("shell",) * 3, dated=True):
    for version, names in {
        "1.0": "OLD = 1",
        "1.5": "OLD = NEW = 1",
        "2.0": "NEW = NEWEST = 1",
    }.items():
        write_wheel(tool.wheelhouse, "shell", version, {"shell.py": names})
    for minor, name in enumerate(needs):
        source = (
            f"import time\nfrom shell import {name}\nwork = lambda: time.sleep({seconds[minor]})"
        )
        required = filter(None, [requires[minor]])
        write_wheel(tool.wheelhouse, "slug", f"1.{minor}", {"slug.py": source}, [*required])
    tool.index = dated and write_dated_index(tool.wheelhouse, DAYS)


def bisect(tool, *options):
    return tool.measure("bisect", "--pkg", "slug=1", *options)


def test_old_release_gets_the_dependencies_of_its_day_and_so_does_the_range(tool):
    publish(tool, ["OLD", "OLD", "__name__"])
    outcome = bisect(tool, "--pins", "pins.txt")
    result = outcome.json
    assert outcome.boundaries == {("slug", "slower", "1.1", "1.2")}
    assert (result["baseline"], result["fixed"]) == ({"slug": "1.0"}, {"shell": "1.0"})
    assert result["pins"] == ["slug>=1.0,<1.2"]
    assert "The whole range has dependencies as of 2020-03-01" in result["caveats"][0]
    assert (tool.folder / "pins.txt").read_text().endswith("slug>=1.0,<1.2\nshell==1.0\n")
    assert result["installs"][0]["commands"] == ["pip install 'slug>=1.0,<1.2' shell==1.0"]


def test_a_later_day_is_taken_where_it_runs_the_whole_range(tool):
    publish(tool, ["OLD", "OLD, NEW", "NEW"])
    outcome = bisect(tool)
    assert outcome.boundaries == {("slug", "slower", "1.1", "1.2")}
    assert outcome.json["fixed"] == {"shell": "1.5"}


def test_release_that_no_common_set_runs_gets_its_own(tool):
    publish(tool, ["OLD", "OLD", "NEWEST"])
    outcome = bisect(tool)
    assert outcome.boundaries == {("slug", "slower", "1.1", "1.2")}
    assert outcome.json["findings"][0]["moved"] == {"shell": ["1.0", "2.0"]}
    assert "It alone has dependencies as of 2022-03-01" in outcome.json["caveats"][1]


def test_release_that_is_broken_on_any_day_is_still_named(tool):
    publish(tool, ["__name__", "NOTHING", "__name__"], [FAST] * 3)
    outcome = bisect(tool)
    assert "Trying slug 1.1 with dependencies as of 2021-03-01" in outcome.stderr
    assert outcome.boundaries == {("slug", "fails", "1.0", "1.1"), ("slug", "fixed", "1.1", "1.2")}
    assert (outcome.json["fixed"], outcome.json["holds"]) == ({"shell": "2.0"}, [])


def test_with_no_dates_the_dependency_and_its_option_are_named(tool):
    publish(tool, ["OLD", "__name__", "__name__"], dated=False)
    outcome = bisect(tool)
    assert outcome.json["pins"] == ["slug>=1.0,<1.2"]
    assert "(shell 2.0 -> 1.5)" in outcome.json["caveats"][0]
    assert "--with 'shell<=1.5'" in outcome.json["caveats"][0]


def test_package_that_only_later_releases_ask_for_is_added(tool):
    publish(tool, ["__name__"] * 3, requires=["", "shell", "shell"])
    outcome = bisect(tool)
    assert outcome.statuses == dict.fromkeys(["1.0", "1.1", "1.2"], "ok")
    assert outcome.boundaries == {("slug", "slower", "1.1", "1.2")}


def test_baseline_that_cannot_run_moves_with_a_word_and_is_no_regression(tool):
    publish(tool, ["NOTHING", "__name__", "__name__"], [FAST] * 3)
    result = bisect(tool).json
    assert (result["verdict"], result["pins"]) == ("clean", ["slug>=1.1,<=1.2"])
    assert "The baseline is slug 1.1, since slug 1.0 is crashed" in result["caveats"][0]


@pytest.mark.parametrize(("day", "version"), [("2021-12-31", "1.5"), ("2022/1/1", "2.0")])
def test_as_of(tool, day, version):
    publish(tool, ["__name__"] * 3)
    assert tool.measure("plan", "--pkg", "slug=1", "--as-of", day).json["fixed"] == {
        "shell": version
    }


@pytest.mark.parametrize(("day", "said"), [("2021-01-01", "gives none"), ("May", "is not a day")])
def test_as_of_is_refused_where_it_cannot_be_kept(tool, day, said):
    publish(tool, ["__name__"] * 3, dated=False)
    outcome = tool.measure("plan", "--pkg", "slug=1", "--as-of", day)
    assert (outcome.status, said in outcome.stderr) == (2, True)


def test_reproduce_keeps_a_requirement_that_moved(tool):
    publish(tool, ["__name__"] * 3, [FAST] * 3, ["shell<2", "shell<2", "shell>=2"])
    write_wheel(tool.wheelhouse, "slime", "1.0", requires=["shell<2"])
    write_wheel(tool.wheelhouse, "slime", "2.0", requires=["shell>=2"])
    days = DAYS | {"slime-1.0": "2020-01-01", "slime-2.0": "2022-01-01"}
    write_dated_index(tool.wheelhouse, days)
    result = bisect(tool, "--with", "slime").json
    assert result["cells"][-1]["moved"]["slime"] == ["1.0", "2.0"]
    write_wheel(tool.wheelhouse, "slime", "2.1", requires=["shell>=2"])
    write_dated_index(tool.wheelhouse, days | {"slime-2.1": "2999-01-01"})
    again = tool.run("plan", *result["reproduce"][2:], "--index-url", tool.index, "--format=json")
    assert [c["moved"] for c in again.json["cells"]] == [c["moved"] for c in result["cells"]]
