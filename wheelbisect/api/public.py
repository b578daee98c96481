"""What `wheelbisect` exports. Keywords are the long options, with underscores."""

import os
import sys
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, Generic, ParamSpec, Protocol, TypeVar

from wheelbisect.api import commands, require_linux, typed_errors
from wheelbisect.api.outputs import IncompleteRunError, Preview, Recorded, Result
from wheelbisect.config.options import (
    ExplainOptions,
    ListOptions,
    RecordOptions,
    ResultOptions,
    RunOptions,
)
from wheelbisect.errors import BadInputError
from wheelbisect.progress import Lines, Progress, Silent

__all__ = [
    "IncompleteRunError",
    "Preview",
    "Recorded",
    "Result",
    "bisect",
    "explain",
    "grid",
    "load",
    "plan",
    "record",
]

_Keywords = ParamSpec("_Keywords")
_Answer = TypeVar("_Answer", Result, Preview)
_RUN = Parameter("run", Parameter.POSITIONAL_ONLY, default=None)


class _RunKeywords(RunOptions):
    """The keywords of a run, declared only so that a type checker can read them."""

    progress: bool | Callable[[str], object] | None = None


class _ExplainKeywords(ExplainOptions):
    progress: bool | Callable[[str], object] | None = None


class _RecordKeywords(RecordOptions):
    progress: bool | Callable[[str], object] | None = None


class _Load(Protocol, Generic[_Keywords]):
    def __call__(
        self,
        run: str | os.PathLike[str] | None = None,
        /,
        *_: _Keywords.args,
        **__: _Keywords.kwargs,
    ) -> Result: ...


class _Explain(Protocol, Generic[_Keywords]):
    def __call__(
        self,
        run: Result | str | os.PathLike[str] | None = None,
        /,
        *_: _Keywords.args,
        **__: _Keywords.kwargs,
    ) -> Result: ...


def _command(
    keywords: Callable[_Keywords, RunOptions],
    steps: Callable[[commands.Request], _Answer],
    text: str,
) -> Callable[_Keywords, _Answer]:
    """Makes a public function from a command. `keywords` only gives it its static signature."""
    name = steps.__name__

    def call(*, progress: object = None, **given: Any) -> _Answer:
        with typed_errors():
            require_linux(sys.platform)
            options: RunOptions = RunOptions(**given)
            arguments = [name, *options.as_flags()]
            answer = steps(commands.read_request(name, options, arguments, _progress(progress)))
        if isinstance(answer, Result) and answer.stopped == "interrupted":
            raise KeyboardInterrupt  # the caller's own loop must stop too
        return answer

    return _describe(call, name, text, RunOptions, _keyword("progress"))  # type: ignore[no-any-return]


def _loader(keywords: Callable[_Keywords, ResultOptions], text: str) -> _Load[_Keywords]:
    def call(run: str | os.PathLike[str] | None = None, /, **given: Any) -> Result:
        with typed_errors():
            return commands.load(_run_name(run), ResultOptions(**given))

    return _describe(call, "load", text, ResultOptions, _RUN)  # type: ignore[no-any-return]


def _explainer(keywords: Callable[_Keywords, ExplainOptions], text: str) -> _Explain[_Keywords]:
    def call(run: Any = None, *, progress: object = None, **given: Any) -> Result:
        from wheelbisect.api.explain import explain

        with typed_errors():
            require_linux(sys.platform)
            stored = run if isinstance(run, Result) else None
            options = ExplainOptions(**given, run=None if stored else _run_name(run))
            return explain(options, _progress(progress), stored).result

    run = _RUN.replace(kind=Parameter.POSITIONAL_OR_KEYWORD)
    return _describe(call, "explain", text, ExplainOptions, run, _keyword("progress"))  # type: ignore[no-any-return]


def _recorder(
    keywords: Callable[_Keywords, RecordOptions], text: str
) -> Callable[_Keywords, Recorded]:
    def call(*, progress: object = None, **given: Any) -> Recorded:
        from wheelbisect.api.record import record

        with typed_errors():
            require_linux(sys.platform)
            return record(RecordOptions(**given), _progress(progress))

    return _describe(call, "record", text, RecordOptions, _keyword("progress"))  # type: ignore[no-any-return]


def _run_name(run: object) -> str | None:
    if not isinstance(run, str | os.PathLike | None):
        raise BadInputError(f"a run cannot be {run!r}", "Give a file, or a run's name.")
    return None if run is None else str(os.fspath(run))


def _describe(call: Any, name: str, text: str, kind: type[ListOptions], *first: Parameter) -> Any:
    """Gives a function its name, docstring and signature, for `help`, completion and pickle."""
    options = [option for option in kind.declared.values() if option.key != "run"]
    call.__signature__ = Signature([*first, *(_keyword(option.keyword) for option in options)])
    call.__doc__ = "\n".join([text, "", *(f"{each.keyword}: {each.help}" for each in options)])
    call.__name__ = call.__qualname__ = name
    return call


def _keyword(name: str) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None)


def _progress(wanted: object) -> Progress:
    if callable(wanted):
        return Lines(wanted)
    if wanted:
        return Lines(lambda line: print(line, file=sys.stderr, flush=True))
    return Silent()


grid = _command(_RunKeywords, commands.grid, "Measures every combination.")
bisect = _command(_RunKeywords, commands.bisect, "Finds each change with few environments.")
plan = _command(_RunKeywords, commands.plan, "Says what a run would install.")
load = _loader(ResultOptions, "Opens a result file, a run by its name, or else the latest run.")
explain = _explainer(_ExplainKeywords, "Writes a reproducer for a finding, and tries workarounds.")
record = _recorder(_RecordKeywords, "Runs a torch job once, and writes its calls to a calls file.")
