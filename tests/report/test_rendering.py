"""Rendering, from the stored result of a real run on an H100."""

import json
from pathlib import Path

import msgspec
import pytest

from wheelbisect.report.markdown import code, escape, render_markdown
from wheelbisect.report.result import Result, to_json
from wheelbisect.report.terminal import render_terminal

STORED = Path(__file__).with_name("format-1.json")


@pytest.fixture
def result():
    return msgspec.json.decode(STORED.read_bytes(), type=Result)


def test_stored_result_opens_whole(result):
    assert json.loads(to_json(result)).items() >= json.loads(STORED.read_text()).items()


def test_terminal_leads_with_the_answer_and_fits(result):
    result.cells[1].cases["attention"].detail = "\x1b[2J" + "long words " * 50
    result.cells[1].cases["attention"].flaky = True
    text = render_terminal(result)
    head = " ".join(text.split("\n\n")[0].split())
    assert head.startswith("Verdict: regression")
    assert "First slow version: nvidia-cudnn-cu13 9.19.0.56" in head
    assert head.endswith(f"Pin: {result.pins[0]}")
    assert max(map(len, text.splitlines())) <= 100
    assert "\x1b" not in text


def test_span_names_no_single_release(result):
    result.findings[0].untested = ["9.15.0.57", "9.16.0.29"]
    head = " ".join(render_terminal(result).split())
    assert "one of the 3 nvidia-cudnn-cu13 releases 9.15.0.57 to 9.19.0.56" in head


def test_users_text_stays_text_in_markdown(result):
    result.findings[0].case = "a|b\n<img src=x> @octocat [x](y)"
    lines = [line for line in render_markdown(result).splitlines() if "img" in line]
    assert len(lines) == 3  # the headline, the finding and a column's title
    assert all(r"a\|b \<img src=x\> @&#8203;octocat [x\](y)" in line for line in lines)


def test_ordinary_text_is_left_readable():
    assert escape("conv2d_fp16 1.04x [1.02, 1.06]") == "conv2d_fp16 1.04x [1.02, 1.06]"
    assert escape("__init__ #12") == r"\_\_init\_\_ #&#8203;12"
    assert code("echo `id`") == "`` echo `id` ``"
