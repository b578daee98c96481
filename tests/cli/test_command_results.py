"""A command is judged by what it prints and writes, and by its own figures."""

import pytest

from tests.support.wheels import FAST, write_slugs, write_wheel


def bisect(tool, source, *options):
    write_slugs(tool.wheelhouse, [FAST] * 3)
    tool.workload.write_text(f"import sys, time, slug\n{source}")
    return tool.measure("bisect", "--pkg", "slug=1", *options, "--", "python", "job.py")


def test_other_words_are_a_wrong_result_and_both_lines_are_shown(tool):
    source = "print(time.time(), 'the', 'dog' if slug.MINOR == 2 else 'cat')"
    outcome = bisect(tool, source, "--json=r.json", "--markdown=r.md")
    assert outcome.boundaries == {("slug", "wrong-result", "1.1", "1.2")}
    assert outcome.json["pins"] == ["slug>=1.0,<1.2"]
    for report in (tool.run("report", "r.json").stdout, (tool.folder / "r.md").read_text()):
        assert "the cat" in report
        assert "the dog" in report


@pytest.mark.parametrize("mode", ["w", "a"])
def test_other_numbers_in_a_written_file(tool, mode):
    (tool.folder / "out.csv").write_text("from an earlier day\n")
    source = f"print('total', 1 + (slug.MINOR > 0), sep=',', file=open('out.csv', '{mode}'))"
    (finding,) = bisect(tool, source, "--pass-fail").json["findings"]
    assert (finding["after"], finding["kind"]) == ("1.1", "wrong-result")
    assert "out.csv differs from the baseline's in 1 line" in finding["detail"]


def test_checkpoint_is_named_and_does_not_decide(tool):
    source = (
        "open('model.pt', 'wb').write(bytes([0, slug.MINOR]))\nprint('slug', f'1.{slug.MINOR}')"
    )
    result = bisect(tool, source, "--pass-fail").json
    assert result["verdict"] == "clean"
    assert result["uncompared"] == {"job": "it writes model.pt, which cannot be read by value"}


def test_tolerance_off_compares_nothing(tool):
    assert (
        bisect(tool, "print(slug.MINOR)", "--pass-fail", "--tolerance=off").json["findings"] == []
    )


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("{} it/s", r"([\d.]+) it/s"),
        ("samples/s: {}", r"s: ([\d.]+)"),
    ],
)
def test_fall_of_a_rate_is_slower_with_no_flag(tool, line, pattern):
    outcome = bisect(
        tool, f"print({line!r}.format([900, 900, 300][slug.MINOR]))", "--metric", pattern
    )
    assert outcome.boundaries == {("slug", "slower", "1.1", "1.2")}
    assert outcome.json["higher_is_better"]
    assert outcome.json["cells"][0]["cases"]["job"]["metrics"]["wall"]["median"] == pytest.approx(
        900, rel=1e-5
    )


def test_rate_that_tqdm_turns_round_in_the_baseline(tool):
    source = "print(['2.0s/it', '2.0s/it', '8.0s/it'][slug.MINOR])"
    outcome = bisect(tool, source, "--metric", r"([\d.]+)it/s", "--higher-is-better")
    assert outcome.boundaries == {("slug", "slower", "1.1", "1.2")}


@pytest.mark.parametrize("pattern", [r"([\d.]+) ms", r"took ([\d.]+)"])
def test_flag_that_disagrees_with_the_unit_stops_the_run(tool, pattern):
    outcome = bisect(tool, "print('took 3 ms')", "--metric", pattern, "--higher-is-better")
    assert (outcome.status, "--higher-is-better disagrees" in outcome.stderr) == (2, True)


@pytest.mark.parametrize("job", [("--", "python", "job.py"), ()])
def test_memory_is_what_the_job_allocates(tool, job):
    """The second release has 100 MiB more of its files resident, and the third allocates that."""
    for minor, work in enumerate(["None", "mapped()", "b'x' * 100 * 2**20"]):
        source = "import mmap, time\ndef mapped():\n    file = open('data', 'rb')\n"
        source += "    pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\n"
        source += f"    pages[::4096]\n    return pages\ndef load():\n    return {work}\n"
        write_wheel(tool.wheelhouse, "slug", f"1.{minor}", {"slug.py": source})
    (tool.folder / "data").write_bytes(b"x" * 100 * 2**20)
    source = "import time, slug\ndef bench_work():\n    kept = slug.load()\n"
    source += "    return lambda: time.sleep(0.05) or kept and None\n"
    tool.workload.write_text(source + ("bench_work()()" if job else ""))
    options = "--threshold=900%", "--tolerance=off"
    cells = tool.measure("grid", "--pkg", "slug=1", *options, *job).json["cells"]
    reports = [next(iter(cell["cases"].values())) for cell in cells]
    plain, mapping, allocating = (each["metrics"]["memory"]["median"] / 2**20 for each in reports)
    assert mapping < plain + 10
    assert allocating == pytest.approx(plain + 100, abs=10)


def test_one_release_in_the_middle_that_takes_more_memory(tool):
    releases = ["pass"] * 7
    releases[3] = "return b'x' * 2**26"
    write_slugs(tool.wheelhouse, releases)
    tool.workload.write_text("import slug\nkept = slug.work()")
    result = tool.measure("bisect", "--pkg", "slug=1..").json
    found = [(f["kind"], f["after"]) for f in result["findings"] if f["metric"] == "memory"]
    assert found == [("more-memory", "1.3"), ("fixed", "1.4")]
    assert result["pins"] == ["slug>=1.0,<=1.6,!=1.3"]
