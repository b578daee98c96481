"""The command line. Heavy modules are imported only once a command runs."""

import gc
import signal
import sys
import traceback
from typing import Annotated

import typer

from wheelbisect import __version__
from wheelbisect.cli import options
from wheelbisect.disk import FULL_DISK_TIP, says_full
from wheelbisect.errors import CannotRunError, WheelbisectError
from wheelbisect.redact import redact

_ALLOCATIONS_A_COLLECTION = 50_000  # Python's own would spend 0.2 s on our imports
_INTERRUPTED = 130
_RANGES = (
    "A range R is 9.1..9.7 (both ends inclusive, as prefixes), 9.5.., ..9.7, 9.1, latest, a comma"
    " list of those, or a specifier such as '>=9.1,<9.8'."
)
_COMMANDS = {
    "grid": ("Measure every combination.", options.FOR_RUNS),
    "bisect": ("Find each change with few environments.", options.FOR_RUNS),
    "plan": ("Show what would be installed. Needs no GPU and no large download.", options.FOR_RUNS),
    "fetch": ("Download all that a run needs, for a host with no network.", options.FOR_FETCH),
    "report": ("Render a past run or a result file again.", options.FOR_REPORT),
    "doctor": ("Say whether this machine can run it, and if not, why.", options.FOR_DOCTOR),
    "workloads": ("List the built-in workloads, their cases and the presets.", options.FOR_LISTS),
}
_CACHE_COMMANDS = {
    "info": ("Show what the cache holds.", options.FOR_CACHE),
    "prune": ("Remove environments and downloads, by age or size.", options.FOR_PRUNE),
    "clean": ("Remove all environments and downloads that are not in use.", options.FOR_CLEAN),
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"wheelbisect {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find the release that made your GPU job slow, and what to pin."""


def _run(name: str, flags: dict[str, list[str]]) -> int:
    if name == "report":
        from wheelbisect.cli.rerender import run_report

        return run_report(flags)
    if sys.platform != "linux":
        raise CannotRunError(
            f"wheelbisect runs on Linux and WSL2, not on {sys.platform}",
            "Windows builds of torch bundle their own cuDNN, so it cannot be varied: use WSL2.",
        )
    if name in _CACHE_COMMANDS:
        from wheelbisect.cli.tidying import run_cache

        return run_cache(name, flags)
    if name == "workloads":
        from wheelbisect.cli.inspect import list_workloads

        return list_workloads(flags)

    from wheelbisect.cli.request import read_request

    request = read_request(name, flags)
    if name == "doctor":
        from wheelbisect.cli.inspect import run_doctor

        return run_doctor(request)

    from wheelbisect.cli.commands import run_command

    return run_command(name, request)


for _name, (_help, _options) in _COMMANDS.items():
    _epilog = _RANGES if "cudnn" in _options else None
    app.command(_name, help=_help, epilog=_epilog)(options.with_options(_options, _run))
_cache = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
for _name, (_help, _options) in _CACHE_COMMANDS.items():
    _cache.command(_name, help=_help)(options.with_options(_options, _run))
app.add_typer(_cache, name="cache", help="Show the cache, or give its space back.")


def main() -> None:
    """The one place where errors become messages and exit statuses."""
    for number in (signal.SIGTERM, signal.SIGHUP) if sys.platform == "linux" else ():
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, SIGHUP stays ignored
            signal.signal(number, signal.default_int_handler)
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    try:
        app(options.spell_out_json(sys.argv[1:]), prog_name="wheelbisect")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except WheelbisectError as error:
        _fail(error)
    except OSError as error:
        tip = FULL_DISK_TIP if says_full(str(error)) else "Check that path and its permissions."
        _fail(CannotRunError(str(error), tip))
    except Exception as error:
        print(redact(traceback.format_exc()), file=sys.stderr)
        _fail(
            WheelbisectError(
                f"internal error: {error!r:.300}", "Please report it with the lines above."
            )
        )


def _fail(error: WheelbisectError) -> None:
    lines = [f"error: {error}", *(f"  {line}" for line in error.tip.splitlines())]
    print(redact("\n".join(lines)), file=sys.stderr)
    sys.exit(error.exit_status)
