from tests.support.wheels import SLOW, write_slugs

RIGHT = f"time.sleep({SLOW}); return [1.0, 2.0]"
FAST_AND_NAN = f"time.sleep({SLOW / 2}); return [1.0, float('nan')]"


def test_twice_as_fast_and_nan_is_wrong_and_outside_the_pin(tool):
    rounding = RIGHT.replace("2.0", "2.0000001")
    write_slugs(tool.wheelhouse, [RIGHT, rounding, FAST_AND_NAN, FAST_AND_NAN, RIGHT])
    outcome = tool.measure("bisect", "--pkg", "slug=1..", "--check", "--markdown", "r.md")
    assert outcome.status == 1
    assert outcome.boundaries == {
        ("slug", "wrong-result", "1.1", "1.2"),
        ("slug", "fixed", "1.3", "1.4"),
    }
    assert outcome.json["pins"] == ["slug>=1.0,<=1.4,!=1.2,!=1.3"]
    cell = outcome.json["cells"][2]
    assert (cell["status"], cell["cases"]["work"]["status"]) == ("ok", "wrong-result")
    assert cell["cases"]["work"]["metrics"]["steady"]["ratio"] < 0.8
    assert "NaN or infinity in 1" in outcome.json["findings"][0]["detail"]
    assert "**slug 1.2 changes the result of work.**" in (tool.folder / "r.md").read_text()
    assert not list(tool.cache.glob("runs/*/values"))


def test_what_cannot_be_compared_is_reported(tool):
    write_slugs(tool.wheelhouse, [SLOW, SLOW])
    tool.workload.write_text(
        "import os, random, slug\n"
        "def bench_object(): return lambda: (slug.work(), object())\n"
        "def bench_none(): return slug.work\n"
        "def bench_text(): return lambda: (slug.work(), os.urandom(8).hex())\n"
        "def bench_random(): return lambda: (slug.work(), random.random())\n"
    )
    result = tool.measure("grid", "--pkg", "slug=1..").json
    assert result["uncompared"] == {
        "object": "it returns object",
        "none": "it returns nothing",
        "text": "its text or shape differs between the baseline's own runs",
    }
    assert not [finding for finding in result["findings"] if finding["kind"] == "wrong-result"]


def test_comparison_can_be_turned_off(tool):
    write_slugs(tool.wheelhouse, [RIGHT, RIGHT.replace("2.0", "3.0")])
    outcome = tool.measure("grid", "--pkg", "slug=1..", "--tolerance", "OFF")
    assert (outcome.boundaries, outcome.json["uncompared"]) == (
        set(),
        {"work": "--tolerance is off"},
    )
