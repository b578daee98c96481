"""The report for a pull request, as GitHub's own parser reads it."""

import random
import re
from html import unescape
from math import prod

import pytest
from cmarkgfm import Options, github_flavored_markdown_to_html

from tests.support.results import lines_outside_folds, make_result
from wheelbisect.render.markdown import render_markdown
from wheelbisect.result import Profile, Shift

OWN_TAGS = {"p", "br", "strong", "em", "code", "pre", "ul", "li", "h3", "details", "summary"}
OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


def html(result):
    return github_flavored_markdown_to_html(render_markdown(result), Options.CMARK_OPT_UNSAFE)


def first_table(result):
    rows = re.findall(r"<tr>(.*?)</tr>", html(result).partition("</table>")[0], re.DOTALL)
    return [re.findall(r"<t[hd]>(.*)</t[hd]>", row) for row in rows]


def test_two_axes_make_a_matrix_with_open_and_failed_cells_marked():
    assert first_table(make_result([3, 2], "gg" + "u." + "bx")) == [
        ["pkg0 (rows) by pkg1", "1.0", "1.1"],
        ["1.0", "baseline", "1.010x fine"],
        ["1.1", "1.030x fine", "<em>not run</em>"],
        ["1.2", "<strong>2.00x worse</strong>", "<strong>crashed</strong>"],
    ]


def test_long_axis_is_summarised_without_losing_its_boundaries():
    assert first_table(make_result([100], "g" * 60 + "x" + "b" * 39))[1:] == [
        ["1.0", "baseline", "work: 10 ms"],
        ["1.1 .. 1.59", "fine", "work: 1.010x"],
        ["1.60", "<strong>bad</strong>", "work fails: it broke at {'pkg0': '1.60'}"],
        ["1.61 .. 1.99", "<strong>bad</strong>", "work: 2.00x"],
    ]


@pytest.mark.parametrize("sizes", [[1000], [40, 25], [2] * 10])
def test_any_grid_fits_with_its_answer_and_its_sections(sizes):
    marks = "g" + "".join(random.Random(0).choices("gubx", k=prod(sizes) - 1))
    cases = [f"{number} {'@é|' * 200}" for number in range(4)]
    text = render_markdown(make_result(sizes, marks, cases))
    assert len(text.encode()) <= 65_536
    assert re.match(r"\*\*pkg\d", text)
    assert lines_outside_folds(text) <= 25
    for title in ("What changed", "Every release and case", "How it was measured"):
        assert f"<summary>{title}" in text


@pytest.mark.parametrize(
    "text",
    [
        "a|b\n| c \\| d\\",
        "<img src=x> </details> <!-- &lt;",
        "@octocat #12 GH-12 me@example.org :smile:",
        "[x](y) ![x](y) [^1] www.example.org",
        "# *a* _b_ ~~c~~ `d` ``` $x$",
        "1. --- \x1b[2J",
    ],
)
def test_users_text_stays_text(text):
    def with_text(text):
        result = make_result([3], "gbx", [text])
        result.notes = [text]
        result.cells[2].cases[text].detail = text
        result.reproduce = ["wheelbisect", "--", text]
        result.findings[0].profile = Profile("", "gpu", (1, 2), (1, 2), None, [Shift(text, 1, 2)])
        return html(result)

    page = with_text(text)
    tags = re.findall(r"</?(\w+)", page)
    assert tags == re.findall(r"</?(\w+)", with_text("plain"))
    assert set(tags) <= OWN_TAGS
    prose = unescape(re.sub(r"<code.*?</code>", "", page, flags=re.DOTALL))
    assert not re.search(r"[@#]\w|GH-\d|:\w+:", prose)
    assert " ".join(text.replace("\x1b", " ").split()) in prose.replace("\u200b", "")


def test_no_home_folder_or_server_is_named_whatever_wrote_the_result():
    result = make_result([2], "gx")
    result.command += ["--index-url", "https://wheels.corp.example/simple", "/home/kim/job.py"]
    result.cells[1].cases["work"].detail = "no /mnt/c/Users/kim/data at s3://corp.example:9000/x"
    text = render_markdown(result)
    assert "~/job.py" in text
    assert not re.search("kim|corp", text)
