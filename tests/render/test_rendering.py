"""Rendering, from the stored result of a real run on an H100."""

from pathlib import Path

import msgspec
import pytest

from wheelbisect.render.markup import code, escape
from wheelbisect.render.terminal import render_terminal
from wheelbisect.result import Result

STORED = Path(__file__).with_name("format-1.json")


@pytest.fixture
def result():
    return msgspec.json.decode(STORED.read_bytes(), type=Result)


def test_terminal_ends_on_the_answer_and_fits(result):
    result.cells[1].cases["attention"].detail = "\x1b[2J" + "long words " * 50
    result.cells[1].cases["attention"].flaky = True
    text = render_terminal(result)
    head = " ".join(text.split("\n\n")[-1].split())
    assert head.startswith("Verdict: regression")
    assert "First slow version: nvidia-cudnn-cu13 9.19.0.56" in head
    assert "4.1% slower, 237.5 us -> 247.1 us, 99% interval 2.2% to 6.0%" in head
    assert f"Pin: {result.pins[0]} Next:" in head
    assert max(map(len, text.splitlines())) <= 100
    assert "\x1b" not in text


def test_span_names_no_single_release(result):
    result.findings[0].untested = ["9.15.0.57", "9.16.0.29"]
    head = " ".join(render_terminal(result).split())
    assert "one of the 3 nvidia-cudnn-cu13 releases 9.15.0.57 to 9.19.0.56" in head


def test_older_release_that_is_worse_than_a_newer_baseline_is_named(result):
    result.baseline, result.cells[0].judgement = result.cells[1].versions, "worse"
    head = " ".join(render_terminal(result).split())
    assert "Older and worse: nvidia-cudnn-cu13 9.14.0.64 (with 9.19.0.56, the start of" in head


def test_ordinary_text_is_left_readable():
    assert escape("conv2d_fp16 1.04x [1.02, 1.06]") == "conv2d_fp16 1.04x [1.02, 1.06]"
    assert escape("__init__ #12") == r"\_\_init\_\_ #&#8203;12"
    assert code("echo `id`") == "`` echo `id` ``"
