from pathlib import Path

import pytest
import typer
from typer.main import get_command

from tests.support.generate import USAGE, option_row, usage_page
from wheelbisect.cli.app import _add_command
from wheelbisect.config.option_kinds import Parsed
from wheelbisect.config.options import RunOptions
from wheelbisect.config.quantities import parse_duration
from wheelbisect.errors import BadInputError


def test_the_docs_table_is_current():
    assert USAGE.read_text() == usage_page(), "run: python -m tests.support.generate"


def test_one_declaration_gives_the_flag_the_keyword_the_value_and_the_row():
    class Longer(RunOptions):
        warm_up: Parsed[float] = Parsed("DURATION", "Before timing.", parse_duration, default="1s")

    _add_command(app := typer.Typer(add_completion=False), "grid", "", Longer)
    assert "--warm-up" in [param.opts[0] for param in get_command(app).params]
    assert (Longer().warm_up, Longer(warm_up="2m").warm_up) == (1, 120)
    assert Longer.of({"warm-up": ["3"]}).warm_up == 3
    assert "`--warm-up DURATION` | Before timing. (1s)" in option_row(Longer.warm_up)


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({"cudnn": ("9.1", 9), "gpus": range(2)}, "--cudnn 9.1,9 --gpus 0,1"),
        ({"pkg": {"a": ["1", "2"]}, "with_": "b"}, "--pkg a=1,2 --with b"),
        ({"command": ["python", Path("a.py")], "no_fork": True}, "--no-fork -- python a.py"),
        ({"param": {"lr": 0.5, "amp": False}}, "--param lr=0.5 --param amp=False"),
        ({"timeout": 1.5, "base": None, "workload": [], "check": False}, "--timeout 1.5"),
    ],
)
def test_keywords_stand_for_flags(keywords, flags):
    assert RunOptions(**keywords).as_flags() == flags.split()


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"cudnn": 9.10}, "9.10 is 9.1"),
        ({"pkg": {"numpy": 2.2}}, "9.10 is 9.1"),
        ({"python": 3.10}, "9.10 is 9.1"),
        ({"no_fork": "false"}, "true or false"),
        ({"device": ["cpu"]}, "device cannot be"),
        ({"cudn": "9"}, "Did you mean cudnn"),
    ],
)
def test_a_keyword_that_could_be_misread_is_refused(keywords, said):
    with pytest.raises(BadInputError) as raised:
        RunOptions(**keywords)
    assert said in f"{raised.value} {raised.value.tip}"
