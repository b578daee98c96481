"""The options that the commands share.

Each is kept as the words that were typed, as in a matrix file, so that one parser reads both.
"""

import sys
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from itertools import takewhile
from typing import Any

import typer

from wheelbisect.errors import BadInputError

# Each option's metavar, which a switch lacks, and its help.
Table = Mapping[str, tuple[str, str]]

_AXES: Table = {
    "cudnn": ("R", "cuDNN releases to compare; also `system`, or a folder."),
    "cublas": ("R", "cuBLAS releases to compare; also `system`, or a folder."),
    "nccl": ("R", "NCCL releases to compare."),
    "torch": ("R", "torch releases to compare."),
    "pkg": ("NAME=R", "Any package as an axis. Repeatable."),
    "cuda": ("12|13", "Where the ranges do not settle it."),
    "per": ("release|minor", "minor keeps the newest release of each minor."),
    "baseline": ("[NAME=]VERSION", "Known good. Default: the base's, or the oldest that runs."),
    "matrix": ("NAME|FILE", "Options from a preset or a TOML file. Flags win."),
}
_JOB: Table = {
    "workload": ("NAME|FILE", "Repeatable. NAME:case picks one. Default: conv, gemm, transcribe."),
    "command": ("[-- COMMAND]", "A job to time as a whole process."),
    "skip": ("NAME:case", "Leave a case out. Repeatable."),
    "param": ("NAME=VALUE", "For the cases that take it. Repeatable."),
    "with": ("REQ", "Also install this. Repeatable."),
    "with-requirements": ("FILE", "Also install what this file lists. Repeatable."),
    "base": ("VENV", "Vary only the axes, on top of this venv or conda environment."),
    "python": ("X", "The environments' Python: a version or a path."),
    "device": ("cuda|cuda:N|cpu", "Default: cuda. Never falls back."),
}
_MEASURING: Table = {
    "metric": ("REGEX", "Take a whole process's figure from its output."),
    "higher-is-better": ("", "The --metric figure is a rate."),
    "threshold": ("PERCENT", "The smallest steady or wall change that counts. Default: 5%."),
    "tolerance": ("PERCENT|off", "How far a returned number may move. Default: by its dtype."),
    "cpu-reference": ("", "Also time each case on the CPU, and flag a slower GPU."),
    "no-profile": ("", "Do not profile the two sides of each boundary."),
    "no-fork": ("", "Start each sample as a fresh process, which imports anew."),
    "timeout": ("SECONDS", "The limit for one sample. Default: 300."),
    "budget": ("DURATION", "The limit for the run, such as 20m."),
}
_PLACING: Table = {
    "gpus": ("N,N,...", "Spread the samples over these GPUs, of one model."),
    "executor": ("local|slurm", "slurm takes the samples in jobs. Default: local."),
    "slurm-partition": ("NAME", "Default: the cluster's."),
    "slurm-time": ("DURATION", "The limit for one job. Default: 30m."),
    "slurm-gres": ("GRES", "Default: gpu:1."),
    "slurm-cpus": ("N", "For each job. Default: the cluster's."),
    "slurm-mem": ("SIZE", "For each job, such as 32G. Default: the cluster's."),
    "slurm-jobs": ("N", "How many run at once. Default: 4."),
    "slurm-option": ("NAME=VALUE", "Any other long option of sbatch. Repeatable."),
}
_INSTALLING: Table = {
    "index-url": ("URL", "As in pip and uv."),
    "extra-index-url": ("URL", "As in pip. Repeatable."),
    "find-links": ("DIR|URL", "As in pip and uv. Repeatable."),
    "no-index": ("", "Use --find-links only."),
    "installer": ("uv|virtualenv", "Default: uv."),
    "cache-dir": ("DIR", "Holds environments and runs."),
}
_OUTPUT: Table = {
    "format": ("table|markdown|json|csv", "For standard output. Default: table."),
    "json": ("FILE", "Also write the result as JSON."),
    "markdown": ("FILE", "Also write it as Markdown."),
    "csv": ("FILE", "Also write it as CSV."),
    "plot": ("FILE", "Also draw it, as .png or .svg."),
    "pins": ("FILE", "Write the pins as a requirements file."),
    "check": ("", "Exit 1 on a regression, 3 if inconclusive."),
    "resume": ("", "Go on with this command's interrupted run."),
}
FOR_RUNS: Table = {**_AXES, **_JOB, **_MEASURING, **_PLACING, **_INSTALLING, **_OUTPUT}
FOR_FETCH: Table = {
    "dest": ("DIR", "The folder to fill."),
    "target": ("FILE", "The offline host's `doctor --json`. Default: this machine."),
    **FOR_RUNS,
}
FOR_DOCTOR: Table = {**FOR_RUNS, "json": ("[FILE]", "The machine report, as JSON.")}
FOR_LISTS: Table = {name: _OUTPUT[name] for name in ("format", "json", "markdown")}
FOR_CACHE: Table = {"cache-dir": _INSTALLING["cache-dir"], **FOR_LISTS}
FOR_CLEAN: Table = {"results": ("", "Remove past runs too."), **FOR_CACHE}
FOR_PRUNE: Table = {
    "older-than": ("AGE", "Remove what was not used for this long, such as 30d."),
    "max-size": ("SIZE", "Remove the least recently used, down to this, such as 20GiB."),
    **FOR_CLEAN,
}
FOR_REPORT: Table = {
    "run": ("[RUN | RESULT.json]", "Default: the latest run."),
    "list": ("", "Show the past runs."),
    "schema": ("", "Print the JSON Schema of a result."),
    **{name: option for name, option in _OUTPUT.items() if name != "resume"},
    "cache-dir": _INSTALLING["cache-dir"],
}


def with_options(
    table: Table, run: Callable[[str, dict[str, list[str]]], int]
) -> Callable[..., None]:
    """A typer command that hands its name and the words of its options to `run`."""
    names = {f"option_{number}": name for number, name in enumerate(table)}

    def command(context: typer.Context, **given: Any) -> None:
        flags = {
            names[key]: ["true"] if value is True else list(value)
            for key, value in given.items()
            if value
        }
        _require_separator(flags.get("command", []))
        raise typer.Exit(run(context.info_name or "", flags))

    parameters = [Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    parameters += [_parameter(key, name, *table[name]) for key, name in names.items()]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def spell_out_json(words: list[str]) -> list[str]:
    """`doctor --json` with no file prints the report. typer has no optional values."""
    if words[:1] == ["doctor"] and "--json" in takewhile("--".__ne__, words):
        at = words.index("--json")
        if "".join(words[at + 1 : at + 2])[:2] in ("", "--"):
            return [*words[:at], "--format=json", *words[at + 1 :]]
    return words


def _parameter(key: str, name: str, metavar: str, text: str) -> Parameter:
    if name in ("command", "run"):
        default = typer.Argument(None, metavar=metavar, help=text, show_default=False)
    elif metavar:
        default = typer.Option(None, f"--{name}", metavar=metavar, help=text, show_default=False)
    else:
        default = typer.Option(False, f"--{name}", help=text)
    kind = list[str] | None if metavar else bool
    return Parameter(key, Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def _require_separator(words: list[str]) -> None:
    """A stray word, such as half of a range typed with a space, must not be run as a program."""
    if words and sys.argv[-len(words) - 1 :] != ["--", *words]:
        raise BadInputError(
            f"unexpected argument {words[0]!r}",
            "A command goes last, after --. Versions are joined by commas, with no space.",
        )
