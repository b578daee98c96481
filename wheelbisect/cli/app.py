"""The command line: parses, calls the API and prints. Heavy modules load once a command runs."""

import gc
import signal
import sys
from collections import defaultdict
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from wheelbisect.api import require_linux, typed_errors
from wheelbisect.config import options
from wheelbisect.config.option_kinds import Argument, Option, Options, Switch
from wheelbisect.errors import BadInputError, Error, InternalError
from wheelbisect.version import TOOL

_ALLOCATIONS_A_COLLECTION = 50_000  # Python's own would spend 0.2 s on our imports
_INTERRUPTED = 130
_RANGES = (
    "A range R is 9.1..9.7 (both ends inclusive, as prefixes), 9.5.., ..9.7, 9.1, latest, a comma"
    " list of those, or a specifier such as '>=9.1,<9.8'."
)
_COMMANDS: dict[str, tuple[str, type[Options]]] = {
    "grid": ("Measure every combination.", options.RunOptions),
    "bisect": ("Find each change with few environments.", options.RunOptions),
    "explain": (
        "Write a reproducer, try workarounds, and draft a report for upstream.",
        options.ExplainOptions,
    ),
    "record": (
        "Run a torch job once, and write its calls into cuDNN and cuBLAS to a calls file.",
        options.RecordOptions,
    ),
    "plan": (
        "Show what would be installed. Needs no GPU and no large download.",
        options.RunOptions,
    ),
    "fetch": ("Download all that a run needs, for a host with no network.", options.FetchOptions),
    "report": ("Render a past run or a result file again.", options.ReportOptions),
    "doctor": ("Say whether this machine can run it, and if not, why.", options.DoctorOptions),
    "workloads": (
        "List the built-in workloads, their cases and the presets.",
        options.WorkloadsOptions,
    ),
}
_EXAMPLES = {
    "grid": ("--cudnn 9.1..9.7", "--env OMP_NUM_THREADS=1,2 --workload job.py"),
    "bisect": (
        "--good main:uv.lock --project . --pytest tests",
        "--good old-venv --bad new-venv -- python train.py",
        "--pkg numpy=2.2..2.3 --workload job.py",
    ),
    "explain": ("--dest upstream", "result.json --case whisper:first --dest upstream"),
    "record": ("--dest calls.jsonl -- python train.py",),
    "plan": ("--cudnn 9.1..9.7",),
    "fetch": ("--cudnn 9.1..9.7 --dest wheels",),
    "report": ("--verbose", "result.json --markdown report.md --plot plot.png"),
}
_CACHE_COMMANDS: dict[str, tuple[str, type[Options]]] = {
    "info": ("Show what the cache holds.", options.CacheOptions),
    "prune": ("Remove environments and downloads, by age or size.", options.PruneOptions),
    "clean": ("Remove all environments and downloads that are not in use.", options.CleanOptions),
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def main() -> None:
    """Runs the command line. This is the one place where errors become messages and statuses."""
    if sys.platform == "linux":
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, SIGHUP stays ignored
                signal.signal(number, signal.default_int_handler)
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    try:
        with typed_errors():
            app(_spell_out_json(sys.argv[1:]), prog_name="wheelbisect")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Error as error:
        lines = [error.trace] if isinstance(error, InternalError) else []
        lines += [f"error: {error}", *(f"  {line}" for line in error.tip.splitlines())]
        print("\n".join(lines), file=sys.stderr)
        sys.exit(error.exit_status)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(TOOL)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find the release that made your job slow or wrong, why, and what to do about it.

    \b
    Examples:
      wheelbisect bisect --good old-venv --bad new-venv -- python train.py
      wheelbisect grid --cudnn 9.1..9.7
      wheelbisect explain --dest upstream
    """


def _add_command(group: typer.Typer, name: str, text: str, kind: type[Options]) -> None:
    """Adds a command whose parameters are the options that `kind` declares."""

    def command(**given: Any) -> None:
        flags = _given_flags(kind, given)
        _require_separator(flags.get("command", []))
        if name != "report":
            require_linux(sys.platform)
        from wheelbisect.cli.commands import run_command

        raise typer.Exit(run_command(name, kind.of(flags), sys.argv[1:]))

    parameters = list(map(_parameter, kind.declared.values()))
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}

    class Grouped(TyperCommand):
        def format_help_text(self, ctx: Any, formatter: Any) -> None:
            super().format_help_text(ctx, formatter)
            if examples := _EXAMPLES.get(name):
                with formatter.section("Examples"):
                    formatter.write("".join(f"  wheelbisect {name} {each}\n" for each in examples))

        def format_options(self, ctx: Any, formatter: Any) -> None:
            headings = {each.keyword: each.group for each in kind.declared.values()}
            sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
            for parameter in self.get_params(ctx):
                if record := parameter.get_help_record(ctx):
                    usage = record[0].removesuffix(" <list[str]>")  # typer's own type
                    heading = headings.get(parameter.name or "") or "Options"
                    sections[heading].append((usage, record[1]))
            for heading, records in sections.items():
                with formatter.section(heading):
                    formatter.write_dl(records)

    epilog = _RANGES if "cudnn" in kind.declared else None
    group.command(name, cls=Grouped, help=text, epilog=epilog)(command)


def _given_flags(kind: type[Options], given: dict[str, Any]) -> dict[str, list[str]]:
    """The words of each option that was given."""
    flags = {}
    for option in kind.declared.values():
        value = given[option.keyword]
        if value is True:
            flags[option.key] = ["true"]
        elif value:
            flags[option.key] = list(value)
    return flags


def _parameter(option: Option[Any, Any]) -> Parameter:
    flag = f"--{option.key}"
    text = option.help
    if option.repeatable and not isinstance(option, Argument):
        text += " Repeatable."
    if option.default:
        text += f" Default: {option.default}."
    if isinstance(option, Argument):
        default = typer.Argument(None, metavar=option.metavar, help=text, show_default=False)
    elif isinstance(option, Switch):
        default = typer.Option(False, flag, help=text)
    else:
        default = typer.Option(None, flag, metavar=option.metavar, help=text, show_default=False)
    kind = bool if isinstance(option, Switch) else list[str] | None
    return Parameter(option.keyword, Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def _spell_out_json(words: list[str]) -> list[str]:
    """Turns `doctor --json` with no file into `--format=json`. typer has no optional values."""
    if words[:1] != ["doctor"] or "--json" not in words:
        return words
    at = words.index("--json")
    before, after = words[:at], words[at + 1 :]
    has_file = after and after[0] and not after[0].startswith("--")
    if has_file or "--" in before:
        return words
    return [*before, "--format=json", *after]


def _require_separator(words: list[str]) -> None:
    """Refuses a stray word, such as half of a range, which would be run as a program."""
    if words and sys.argv[-len(words) - 1 :] != ["--", *words]:
        raise BadInputError(
            f"unexpected argument {words[0]!r}",
            "A command goes last, after --. Versions are joined by commas, with no space.",
        )


_cache = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
for _name, (_text, _kind) in _COMMANDS.items():
    _add_command(app, _name, _text, _kind)
for _name, (_text, _kind) in _CACHE_COMMANDS.items():
    _add_command(_cache, _name, _text, _kind)
app.add_typer(_cache, name="cache", help="Show the cache, or give its space back.")
