"""The bar of a terminal, and the lines of a log."""

import io

from rich.console import Console

from wheelbisect.cli.progress import Bar
from wheelbisect.progress import Lines, Stage


def after_one_sample(budget, stage):
    bar = Bar(Console(file=io.StringIO()))
    bar.set_budget(budget)
    bar.stage(Stage("Confirming", samples_left=6))
    bar.advance(1, 50.0)
    bar.stage(stage)
    (task,) = bar.display.tasks
    return task


def test_time_left_goes_by_the_stages_own_samples():
    task = after_one_sample(None, Stage("Confirming", "round 2", samples_left=5))
    assert task.description == "Confirming, round 2, about 250 s left of this"
    assert (task.completed, task.total) == (1, 6)


def test_time_left_ends_with_the_budget():
    task = after_one_sample(100, Stage("Confirming", samples_left=5))
    assert int(task.description.split()[2]) <= 100


def test_no_time_left_is_given_for_a_new_stage_or_one_of_unknown_length():
    assert after_one_sample(None, Stage("Probing", samples_left=5)).description == "Probing"
    task = after_one_sample(None, Stage("Confirming"))
    assert (task.description, task.total) == ("Confirming", None)


def test_a_log_has_one_line_for_each_stage():
    written = []
    lines = Lines(written.append)
    for title in ("Probing", "Probing", "Bisecting", "Probing"):
        lines.stage(Stage(title, "round 1"))
    assert written == ["Probing", "Bisecting"]
