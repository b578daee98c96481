"""CSV, the plots, the schema, and the results that earlier releases stored."""

import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from msgspec.structs import replace

from tests.support.results import holds, make_result
from wheelbisect.render.markdown import render_markdown
from wheelbisect.render.plot import render_plot
from wheelbisect.render.spreadsheet import render_csv
from wheelbisect.render.terminal import render_terminal
from wheelbisect.result import make_schema, read_result, to_json

STORED = sorted(Path(__file__).parent.glob("format-*.json"))


def words_in(picture):
    return {text for each in ElementTree.fromstring(picture).iter() if (text := each.text)}


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_stored_result_opens_whole_fits_the_schema_and_renders(path):
    result, _ = read_result(path)
    stored = json.loads(path.read_text())
    assert holds(json.loads(to_json(result)), stored)
    jsonschema.validate(stored, json.loads(make_schema()))
    for render in (render_markdown, render_terminal):
        assert result.pins[0] in render(result)
    assert render_plot(result, "png").startswith(b"\x89PNG")


def test_schema_refuses_a_wrong_result():
    wrong = json.loads(STORED[0].read_text()) | {"verdict": "fine"}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(wrong, json.loads(make_schema()))


def test_csv_has_a_row_for_each_cell_case_and_metric_and_no_formula():
    text = render_csv(make_result([3], "gbx", ['=SUM(1,"2")\n']))
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert [row["metric"] for row in rows] == ["steady", "first", "cold", "memory"] * 2 + [""]
    assert {row["case"] for row in rows} == {'\'=SUM(1,"2")\n'}
    expected = {"pkg0 version": "1.1", "median": "0.02", "unit": "seconds", "ratio": "2.0"}
    assert rows[4].items() >= (expected | {"high": "2.06", "answer": "different"}).items()
    assert (rows[-1]["status"], rows[-1]["median"]) == ("crashed", "")


def test_ratio_plot_marks_the_boundary_and_the_failure():
    result = make_result([4], "ggbx", ["$a_{\x01"])
    picture = render_plot(result, "svg")
    assert words_in(picture) >= {"1.98x slower", "fails", "1.3", "99% interval"}
    assert any(word.startswith("$a_{ , against") for word in words_in(picture))
    assert picture == render_plot(result, "svg")


def test_point_that_only_looks_worse_is_drawn_in_another_way():
    result = make_result([3], "ggb")
    settled = render_plot(result, "svg")
    (case,) = result.cells[-1].cases.values()
    case.metrics["steady"] = replace(case.metrics["steady"], judgement="suspect")
    assert render_plot(result, "svg") != settled


def test_heat_map_gives_each_cell_its_ratio_or_its_state():
    words = words_in(render_plot(make_result([3, 2], "ggu.bx"), "svg"))
    assert words >= {"pkg0", "pkg1", "baseline", "2.00x", "too noisy to tell", "crashed"}


@pytest.mark.parametrize("sizes", [[1], [2, 2]])
def test_plot_of_a_run_that_measured_nothing(sizes):
    result = make_result(sizes, "g" * sum(sizes))
    result.cells = []
    assert "1.0" in words_in(render_plot(result, "svg"))
