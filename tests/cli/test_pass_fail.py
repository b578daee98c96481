from tests.support.wheels import write_slugs

JOB = "--", "python", "-c", "import slug; slug.work()"


def test_status_125_skips_a_release_and_time_does_not_count(tool):
    write_slugs(tool.wheelhouse, ["pass", 0.2, "raise SystemExit(125)", "1 / 0"])
    outcome = tool.measure("bisect", "--pkg", "slug=1..", "--pass-fail", *JOB)
    (finding,) = outcome.json["findings"]
    assert (finding["kind"], finding["before"], finding["untested"]) == ("fails", "1.1", ["1.2"])
    assert (outcome.statuses["1.2"], outcome.json["pins"]) == ("unsupported", ["slug>=1.0,<1.2"])
    assert {entry["slot"]["purpose"] for entry in tool.samples()} == {"check"}


def test_failure_that_comes_every_third_run_is_placed(tool):
    counted = "f = os.open(os.environ['COUNT'], os.O_APPEND | os.O_CREAT | os.O_WRONLY)"
    flaky = f"{counted}; os.write(f, b'x'); assert os.lseek(f, 0, os.SEEK_CUR) % 3"
    write_slugs(tool.wheelhouse, ["pass", "pass", flaky])
    (elsewhere := tool.cache / "count").parent.mkdir()
    outcome = tool.measure("bisect", "--pkg", "slug=1..", "--pass-fail", *JOB, COUNT=str(elsewhere))
    assert outcome.boundaries == {("slug", "fails", "1.1", "1.2")}
    assert "it failed in" in outcome.json["findings"][0]["detail"]


def test_returned_value_counts(tool):
    write_slugs(tool.wheelhouse, ["return 1", "return 2"])
    outcome = tool.measure("grid", "--pkg", "slug=1..", "--pass-fail", "--plot", "p.png")
    assert outcome.boundaries == {("slug", "wrong-result", "1.0", "1.1")}
    assert {entry["slot"]["purpose"] for entry in tool.samples()} == {"check"}


def test_fix_of_a_command_that_never_ran_before_is_pinned(tool):
    write_slugs(tool.wheelhouse, ["1 / 0", "print(1)", "print(1)"])
    result = tool.measure("bisect", "--pkg", "slug=1..", "--find=fix", *JOB).json
    assert (result["verdict"], result["pins"]) == ("fixed", ["slug>=1.1,<=1.2"])
