"""Calls one command, shows its progress on standard error, and prints its answer."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from wheelbisect.api import commands
from wheelbisect.api.outputs import IncompleteRunError, Result, encode
from wheelbisect.config.options import ExplainOptions, ListOptions, ReportOptions, RunOptions
from wheelbisect.documents import Diagnosis
from wheelbisect.errors import CannotRunError
from wheelbisect.result import SCHEMA_FILE

if TYPE_CHECKING:
    import rich.progress

_STATUSES: dict[str, dict[str, int]] = {
    "inconclusive": {"regression": 1, "inconclusive": 3},
    "regression": {"regression": 1},
    "never": {},
}


def run_command(name: str, options: Any, arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    if isinstance(options, ReportOptions) and options.schema and len(options.asked) == 1:
        sys.stdout.write(SCHEMA_FILE.read_text())
        return 0
    if isinstance(options, ExplainOptions):
        return _explain(options)
    try:
        if isinstance(options, RunOptions):
            with closing(_Console()) as progress:
                request = commands.read_request(name, options, arguments, progress)
                options = request.config.options
                answer = getattr(commands, name)(request)
        else:
            answer = getattr(commands, name)(options)
    except IncompleteRunError as error:
        _print(error.result, options)
        raise
    _print(answer, options)
    if isinstance(answer, Diagnosis):
        return 0 if answer.can_run else CannotRunError.exit_status
    if isinstance(answer, Result) and answer.stopped == "interrupted" and name != "report":
        raise KeyboardInterrupt
    if not isinstance(answer, Result):
        return 0
    return _STATUSES[options.fail_on or ("inconclusive" if options.check else "never")].get(
        answer.verdict, 0
    )


def _explain(options: ExplainOptions) -> int:
    from wheelbisect.api.explain import explain
    from wheelbisect.render.upstream import render_summary, render_upstream

    with closing(_Console()) as progress:
        found = explain(options, progress)
    text = {
        "table": render_summary(found.result, found.finding, found.written),
        "markdown": render_upstream(found.result, found.finding),
        "json": found.result.to_json(),
    }[options.format]
    sys.stdout.buffer.write(text.encode(errors="replace"))
    return 0


def _print(answer: Struct, options: ListOptions) -> None:
    is_verbose = (
        isinstance(answer, Result) and options.format == "table" and "verbose" in options.words
    )
    sys.stdout.buffer.write(encode(answer, "verbose" if is_verbose else options.format))
    sys.stdout.flush()


class _Console(ExitStack):
    """A live status line on a terminal; in a log, only the lines that stay."""

    def say(self, message: str) -> None:
        self._display.console.out(message, highlight=False)

    def status(self, message: str) -> None:
        self._display.update(self._display.task_ids[0], description=message, refresh=True)

    def advance(self, message: str) -> None:
        (self.say if self._display.disable else self.status)(message)

    @cached_property
    def _display(self) -> "rich.progress.Progress":
        """Late, so that a refusal need not wait for rich."""
        from rich import console, progress

        terminal = console.Console(stderr=True)
        display = progress.Progress(
            progress.SpinnerColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=terminal,
            transient=True,
            refresh_per_second=1,  # drawing competes with the process being timed
            redirect_stdout=False,
            disable=not terminal.is_interactive,
        )
        display.add_task("", total=None)
        return self.enter_context(display)
