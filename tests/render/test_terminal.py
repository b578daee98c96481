import re

import msgspec
import pytest

from tests.support.results import make_result
from tests.support.tool import CHECKOUT
from wheelbisect.analysis.notes import make_remedy
from wheelbisect.analysis.verdict import Doubt
from wheelbisect.render import render
from wheelbisect.render.tables import Table, cells_table
from wheelbisect.render.terminal import paragraph, render_table
from wheelbisect.result import Figure, Reproducer, Result, Workaround, read_result, to_json


@pytest.fixture
def result():
    return read_result(CHECKOUT / "tests/render/format-1-profiled.json")[0]


def fits(text):
    lines = text.splitlines()
    return len(lines) <= 30 and max(map(len, lines)) <= 100


def test_one_screen_that_ends_on_the_answer(result):
    result.caveats = [f"Caveat {number} goes on. " * 50 for number in range(20)]
    result.findings[0].yanked, result.findings[0].notes_url = True, "https://example.invalid/news"
    text = render(result, "table")
    assert fits(text)
    for part in ("Verdict:", ", yanked (", "Pin:", "example.invalid/news", "wheelbisect explain"):
        assert part in text
    verbose = render(result, "verbose")
    assert verbose.index("Set-up") < verbose.index("The pin") < verbose.index("Verdict:")
    assert "Caveat 19" in verbose


def test_inconclusive_gives_its_bound_and_what_would_settle_it(result):
    result.verdict, result.reason, result.findings, result.pins = "inconclusive", "why", [], []
    figures = [
        c.metrics["steady"] for cell in result.cells for c in cell.cases.values() if c.metrics
    ]
    for figure in (each for each in figures if each.ratio):
        figure.ratio, figure.interval = 1.02, (0.96, 1.083)
    result.remedy = make_remedy(result, Doubt("why", is_close=True), has_command=False)
    assert fits(render(result, "table"))
    for text in (render(result, "table"), render(result, "markdown").partition("<details>")[0]):
        assert "up to 1.083x the baseline" in " ".join(text.split())
        assert "--threshold 9%" in text
        assert "1.020x [0.960, 1.083]" in text


def test_bound_says_which_comparisons_it_leaves_out(result):
    result.verdict, result.reason, result.findings, result.pins = "inconclusive", "why", [], []
    assert "too few samples" not in render(result, "markdown")
    result.cells[1].cases["attention"].metrics["steady"].interval = None
    assert "too few samples for an interval in 1 comparison" in render(result, "markdown")


@pytest.mark.parametrize("field", ["unused", "unproven"])
def test_no_bound_comes_from_a_job_that_did_not_run_the_releases(result, field):
    result.verdict, result.reason, result.findings, result.pins = "inconclusive", "why", [], []
    assert "At worst:" in render(result, "table")
    setattr(result, field, [*result.axes] if field == "unused" else ["attention"])
    assert "At worst:" not in render(result, "table")


def test_time_beside_a_ratio_is_the_baselines_times_that(result):
    finding = result.findings[0]
    home, *others = (cell.cases[finding.case].metrics for cell in result.cells)
    home[finding.metric].median = 0.010
    others[0][finding.metric] = msgspec.structs.replace(
        others[0][finding.metric], median=1, ratio=3
    )
    assert "30 ms" in cells_table(result).rows[1]


@pytest.mark.parametrize("given", [["--cache-dir", "my cache"], ["--cache-dir=my cache"]])
def test_next_commands_look_in_the_runs_own_cache(result, given):
    result.command = ["wheelbisect", "grid", *given, "--", "job", "--cache-dir", "the job's"]
    text = render(result, "table")
    assert "$ wheelbisect explain --dest upstream --cache-dir 'my cache'\n" in text
    assert text.endswith("$ wheelbisect report --verbose --cache-dir 'my cache'\n")


def test_sentences_wrap_before_names_and_ratios():
    name, ratio = "$TORCH_CUDNN_SDPA_DEPRIORITIZED", "1.058x [1.043, 1.072]"
    text = render_table(
        Table("", [name, "ratio", "a", "b"], [["1", ratio, *["some words " * 9] * 2]])
    )
    assert name in text
    assert ratio in text
    assert fits(text)


def test_release_that_is_bad_in_another_way_is_not_called_the_last_good(result):
    assert "last good: 9.14.0.64" in " ".join(render(result, "table").split())
    result.cells[0].judgement = "worse"
    text = " ".join(render(result, "table").split())
    assert "against 9.14.0.64, which is already bad" in text
    assert "last good" not in text


def test_times_statuses_and_settings_stay_on_one_line():
    name, setting = "$TORCH_CUDNN_SDPA_DEPRIORITIZED", "enable_" + "long_" * 8 + "(False)"
    row = [
        "9.19.0.56",
        "1",
        "9.19.0",
        "not worse",
        "29",
        "694.6 ms",
        "0.50x [0.46, 0.53]",
        "1 same",
    ]
    headers = [
        "cudnn",
        name,
        "loaded",
        "status",
        "samples",
        "whisper first",
        "ratio",
        "steady cases",
    ]
    text = render_table(Table("", headers, [row]))
    assert fits(text)
    assert text.splitlines()[-1].split() == " ".join(row).split()
    assert setting in render_table(Table("", ["setting", "result"], [[setting, "a word " * 20]]))


def test_star_is_explained_beside_a_regression(result):
    result.cells[0].caveat = "its version check is skipped"
    text = render(result, "table")
    assert "9.14.0.64*" in text
    assert "- 9.14.0.64: (*) its version check is skipped.\n" in text


def as_stored(result):
    """As an earlier release wrote it, with no judgements."""
    return msgspec.json.decode(
        re.sub(r'"judgement": "[\w-]+"', '"judgement": null', to_json(result)), type=Result
    )


def test_cell_that_is_worse_in_another_metric_shows_that_one():
    result = make_result([3], "ggb", ["work", "load"])
    cell = result.cells[1]
    cell.judgement = "worse"
    cell.cases["load"].metrics["memory"] = Figure(
        2**28, 3, "different", 1.9, (1.8, 2), False, "worse"
    )
    row = cells_table(result).rows[1]
    assert "worse" in row and "1.90x [1.80, 2.00]" in row
    assert [text for text in row if text.startswith("load's memory: ")]
    assert "1.010x" not in " ".join(row)


@pytest.mark.parametrize(("settled", "said"), [(True, "does not cure"), (False, "was not settled")])
def test_setting_is_said_not_to_cure_only_once_that_is_settled(settled, said):
    result = make_result([2], "gb")
    result.findings[0].reproducer = Reproducer(False, "no call")
    result.findings[0].workarounds = [Workaround("A=1", "variable", "", settled=settled)]
    text = " ".join(render(result, "table").split())
    assert (said in text, "does not cure" in text) == (True, settled)


def test_stored_cell_without_a_judgement_gets_it_from_its_intervals(result):
    result.cells[1].standing, result.cells[1].judgement = "good", None
    figures = [case.metrics["steady"] for case in result.cells[1].cases.values()]
    for figure in figures:
        figure.ratio, figure.interval, figure.answer = 0.95, (0.9, 1.01), "unresolved"
    row = cells_table(as_stored(result)).rows[1]
    assert "same or better" in row
    figures[0].interval = 0.9, 1.1
    row = cells_table(as_stored(result)).rows[1]
    assert "too noisy to tell" in row


@pytest.mark.parametrize("amount", ["55.2 ms", "144 MiB"])
def test_line_never_ends_between_a_number_and_its_unit(amount):
    for length in range(85, 100):
        assert amount in paragraph(f"{'a' * length} {amount}, and more")
