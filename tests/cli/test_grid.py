import json

import pytest

from tests.support.wheels import FAST, SLOW, write_slugs


def test_table_json_and_markdown_give_one_result(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST, SLOW, "uninstallable"])
    files = ["--json", "r.json", "--markdown", "r.md", "--format", "table"]
    outcome = tool.measure("grid", "--pkg", "slug=1..", "--check", *files)
    result = json.loads((tool.folder / "r.json").read_text())
    assert outcome.status == 1
    assert (result["format"], result["verdict"]) == (1, "regression")
    assert result["axes"] == {"slug": ["1.0", "1.1", "1.2", "1.3"]}
    assert [cell["status"] for cell in result["cells"]] == ["ok", "ok", "ok", "uninstallable"]
    assert result["pins"] == ["slug>=1.0,<1.2"]
    finding = result["findings"][0]
    expected = {"package": "slug", "kind": "slower", "case": "work", "metric": "steady"}
    expected |= {"before": "1.1", "after": "1.2", "untested": [], "cause": "release"}
    assert finding.items() >= (expected | {"given": {}, "moved": {}}).items()
    assert 1.6 < finding["interval"][0] < finding["ratio"] < finding["interval"][1]
    comment = (tool.folder / "r.md").read_text()
    assert "slug 1.2 (work: " in outcome.stdout
    assert comment.startswith("**slug 1.2 makes work ")
    assert "slug>=1.0,<1.2" in outcome.stdout and "slug>=1.0,<1.2" in comment
    assert "Building environment 1 of" in outcome.stderr
    assert "Running releases across the range\n" in outcome.stderr


def test_nothing_changed(tool):
    write_slugs(tool.wheelhouse, [SLOW, SLOW])
    outcome = tool.measure("grid", "--pkg", "slug=1..", "--check")
    assert (outcome.status, outcome.json["verdict"], outcome.boundaries) == (0, "clean", set())


def test_releases_left_out_of_the_range_make_a_span(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST, SLOW, SLOW])
    result = tool.measure("grid", "--pkg", "slug=1.0,1.3").json
    assert result["findings"][0]["untested"] == ["1.1", "1.2"]
    assert result["pins"] == ["slug>=1.0,<1.1"]


def test_baseline_that_does_not_run(tool):
    write_slugs(tool.wheelhouse, [FAST, "os.abort()"])
    outcome = tool.measure("grid", "--pkg", "slug=1..", "--baseline", "1.1")
    assert (outcome.status, outcome.json["pins"]) == (4, [])
    assert "slug 1.1 is crashed" in outcome.stderr


def test_spent_budget(tool):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    outcome = tool.measure("grid", "--pkg", "slug=1..", "--budget", "0.001")
    assert (outcome.status, outcome.json["verdict"]) == (4, "inconclusive")
    assert "budget ran out" in outcome.stderr


def test_no_gpu_points_to_the_preset_before_any_download(tool):
    options = ["--cudnn", "9.1..9.7", "--no-index", "--cache-dir", tool.cache]
    outcome = tool.run("grid", *options, CUDA_VISIBLE_DEVICES="")
    assert outcome.status == 4
    assert "no usable GPU" in outcome.stderr
    assert "--matrix numpy-unique" in outcome.stderr
    assert not tool.cache.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "nothing to vary"),
        (["--pkg", "slug=2..1"], "reversed"),
        (["--pkg", "slug=7"], "run from 1.0 to 1.0"),
        (["--pkg", "slog=1"], "no index has a wheel of slog"),
        (["--pkg", "slug"], "NAME=RANGE"),
        (["--pkg", "slug=1", "--baseline", "3"], "no slug release is in 3"),
        (["--pkg", "slug=1", "--with", "absent"], "absent was not found"),
        (["--pkg", "slug=1", "--workload", "gemm:sqare_fp16"], "Did you mean square_fp16"),
        (["--pkg", "slug=1", "--json", "no/folder.json"], "cannot write"),
        (["--pkg", "slug=1", "--find-links", "nowhere"], "does not exist"),
        (["--pkg", "slug=1", "--device", "gpu"], "cuda, cuda:N or cpu"),
        (["--matrix", "numpy-uniq"], "Did you mean numpy-unique"),
    ],
)
def test_bad_input_installs_nothing(tool, options, cause):
    write_slugs(tool.wheelhouse, [FAST])
    outcome = tool.measure("grid", *options)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert cause in outcome.stderr
    assert not (tool.cache / "envs").exists()
