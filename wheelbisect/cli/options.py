"""The options that `grid`, `bisect` and `plan` share.

Each is kept as the words that were typed, as in a matrix file, so that one parser reads both.
"""

from typing import Annotated, Any

import typer

_Words = list[str] | None


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def command(
    context: typer.Context,
    cudnn: Annotated[_Words, _option("--cudnn", "R", "cuDNN releases to compare.")] = None,
    cublas: Annotated[_Words, _option("--cublas", "R", "cuBLAS releases to compare.")] = None,
    nccl: Annotated[_Words, _option("--nccl", "R", "NCCL releases to compare.")] = None,
    torch: Annotated[_Words, _option("--torch", "R", "torch releases to compare.")] = None,
    pkg: Annotated[
        _Words, _option("--pkg", "NAME=R", "Any package as an axis. Repeatable.")
    ] = None,
    cuda: Annotated[
        _Words, _option("--cuda", "12|13", "Where the ranges do not settle it.")
    ] = None,
    per: Annotated[
        _Words, _option("--per", "release|minor", "minor keeps the newest release of each minor.")
    ] = None,
    matrix: Annotated[
        str | None,
        _option("--matrix", "NAME|FILE", "Options from a preset or a TOML file. Flags win."),
    ] = None,
    workload: Annotated[
        _Words,
        _option(
            "--workload",
            "NAME|FILE",
            "Repeatable. NAME:case picks one case. Default: conv, gemm and transcribe.",
        ),
    ] = None,
    skip: Annotated[_Words, _option("--skip", "NAME:case", "Leave a case out. Repeatable.")] = None,
    param: Annotated[
        _Words, _option("--param", "NAME=VALUE", "For the cases that take it. Repeatable.")
    ] = None,
    with_: Annotated[_Words, _option("--with", "REQ", "Also install this. Repeatable.")] = None,
    python: Annotated[
        _Words, _option("--python", "X", "The environments' Python: a version or a path.")
    ] = None,
    device: Annotated[
        _Words, _option("--device", "cuda|cuda:N|cpu", "Default: cuda. Never falls back.")
    ] = None,
    baseline: Annotated[
        _Words,
        _option(
            "--baseline", "[NAME=]VERSION", "The known-good version. Default: the oldest that runs."
        ),
    ] = None,
    threshold: Annotated[
        _Words,
        _option("--threshold", "PERCENT", "The smallest steady change that counts. Default: 5%."),
    ] = None,
    timeout: Annotated[
        _Words, _option("--timeout", "SECONDS", "The limit for one sample. Default: 300.")
    ] = None,
    budget: Annotated[
        _Words, _option("--budget", "DURATION", "The limit for the run, such as 20m.")
    ] = None,
    index_url: Annotated[_Words, _option("--index-url", "URL", "As in pip and uv.")] = None,
    extra_index_url: Annotated[
        _Words, _option("--extra-index-url", "URL", "As in pip. Repeatable.")
    ] = None,
    find_links: Annotated[
        _Words, _option("--find-links", "DIR|URL", "As in pip and uv. Repeatable.")
    ] = None,
    no_index: Annotated[bool, typer.Option("--no-index", help="Use --find-links only.")] = False,
    installer: Annotated[_Words, _option("--installer", "uv|virtualenv", "Default: uv.")] = None,
    cache_dir: Annotated[
        _Words, _option("--cache-dir", "DIR", "Holds environments and runs.")
    ] = None,
    format_: Annotated[
        _Words, _option("--format", "table|markdown|json", "For standard output. Default: table.")
    ] = None,
    json: Annotated[_Words, _option("--json", "FILE", "Also write the result as JSON.")] = None,
    markdown: Annotated[_Words, _option("--markdown", "FILE", "Also write it as Markdown.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 on a regression, 3 if inconclusive.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with this command's interrupted run.")
    ] = False,
) -> None:
    from wheelbisect.cli.request import read_request

    flags = {
        name.strip("_").replace("_", "-"): ["true"] if value is True else list(value)
        for name, value in context.params.items()
        if value and name != "matrix"
    }
    request = read_request(flags, matrix, needs_gpu=context.info_name != "plan")

    from wheelbisect.cli.commands import run_command

    raise typer.Exit(run_command(context.info_name or "", request))
