"""Calls one command, shows its progress on standard error, and prints its answer."""

import sys
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from wheelbisect.api import commands
from wheelbisect.api.outputs import IncompleteRunError, Result, encode
from wheelbisect.cli.progress import Bar, show_progress
from wheelbisect.config.options import (
    ExplainOptions,
    ListOptions,
    RecordOptions,
    ReportOptions,
    RunOptions,
)
from wheelbisect.documents import Diagnosis
from wheelbisect.errors import CannotRunError
from wheelbisect.progress import Lines
from wheelbisect.result import make_schema

_STATUSES: dict[str, dict[str, int]] = {
    "inconclusive": {"regression": 1, "not-fixed": 1, "inconclusive": 3},
    "regression": {"regression": 1, "not-fixed": 1},
    "never": {},
}


def run_command(name: str, options: Any, arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    if isinstance(options, ReportOptions) and options.schema and len(options.asked) == 1:
        sys.stdout.write(make_schema())
        return 0
    if isinstance(options, ExplainOptions):
        return _explain(options)
    if isinstance(options, RecordOptions):
        return _record(options)
    try:
        if isinstance(options, RunOptions):
            with show_progress() as progress:
                request = commands.read_request(name, options, arguments, progress)
                options = request.config.options
                if isinstance(progress, Bar):
                    progress.set_budget(options.budget)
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
    mildest = options.fail_on or ("inconclusive" if options.check else "never")
    return _STATUSES[mildest].get(answer.verdict, 0)


def _explain(options: ExplainOptions) -> int:
    from wheelbisect.api.explain import explain
    from wheelbisect.render.upstream import render_summary, render_upstream

    with show_progress() as progress:
        found = explain(options, progress)
    text = {
        "table": render_summary(found.result, found.finding, found.written),
        "markdown": render_upstream(found.result, found.finding),
        "json": found.result.to_json(),
    }[options.format]
    sys.stdout.buffer.write(text.encode(errors="replace"))
    return 0


def _record(options: RecordOptions) -> int:
    from wheelbisect.api.record import record

    # The job's own output would break a bar.
    _print(record(options, Lines(lambda line: print(line, file=sys.stderr))), options)
    return 0


def _print(answer: Struct, options: ListOptions) -> None:
    is_verbose = (
        isinstance(answer, Result) and options.format == "table" and "verbose" in options.words
    )
    sys.stdout.buffer.write(encode(answer, "verbose" if is_verbose else options.format))
    sys.stdout.flush()
