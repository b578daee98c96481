"""Every option, declared once: its flag, its matrix key, its keyword and its row in the docs."""

import os
import re
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path

from wheelbisect.config.option_kinds import (
    Argument,
    CommaList,
    Command,
    File,
    Listed,
    Options,
    Pairs,
    Parsed,
    Repeatable,
    Switch,
    Text,
    choice,
)
from wheelbisect.config.quantities import (
    parse_age,
    parse_day,
    parse_duration,
    parse_percent,
    parse_size,
)
from wheelbisect.model import Find


def _path_if(is_path: Callable[[str], bool]) -> Callable[[str, Path], str]:
    def anchor(word: str, folder: Path) -> str:
        return str(folder / Path(word.strip()).expanduser()) if is_path(word) else word.strip()

    return anchor


_path = _path_if(lambda word: True)
_script = _path_if(lambda word: ".py" in word.lower() or ".jsonl" in word.lower())
_location = _path_if(lambda word: "://" not in word)


def _folders(word: str, folder: Path) -> str:
    """Each one in a list, which may follow `NAME=`."""
    pattern = r"(?:^|(?<=[,=]))\s*([^,=]*/[^,]*)"
    return re.sub(pattern, lambda found: _path(found[1], folder), word.strip())


def _existing_file(word: str, folder: Path) -> str:
    is_file = re.search("[./]", word) and os.path.isfile(folder / word)  # noqa: PTH113
    return str(folder / word) if is_file else word


def _state(word: str, folder: Path) -> str:
    is_path = not re.search(r":|^\s*(\d{4}[-/.]|today)", word) or (folder / word.strip()).exists()
    return _path(word, folder) if is_path else word.strip()


def _verbatim(word: str, folder: Path) -> str:
    return word


def _axis(help: str) -> CommaList:
    return CommaList("R", help, page="releases.md#ranges", anchor=_folders, holds_versions=True)


class ListOptions(Options):
    format: Parsed[str] = choice(
        "table|markdown|json|csv", "The form of standard output.", group="Output"
    )
    json: File = File("FILE", "Also write the answer as JSON.", page="results.md")
    markdown: File = File("FILE", "Also write the answer as Markdown.", page="reports.md")


class WorkloadsOptions(ListOptions):
    name: Argument = Argument("[NAME | FILE]", "Show this workload's cases and their shapes.")


class CacheOptions(ListOptions):
    cache_dir: File = File(
        "DIR",
        "Holds environments and runs.",
        default="~/.cache/wheelbisect",
        group="Installing",
        anchor=_path,
        page="faults.md#the-cache",
    )


class CleanOptions(CacheOptions):
    results: Switch = Switch("Remove past runs too.")


class PruneOptions(CleanOptions):
    older_than: Parsed[float | None] = Parsed(
        "AGE", "Remove what was not used for this long, such as 30d.", lambda w, _: parse_age(w)
    )
    max_size: Parsed[int | None] = Parsed(
        "SIZE",
        "Remove the least recently used, down to this, such as 20GiB.",
        lambda word, key: parse_size(word, f"--{key}"),
    )


class ResultOptions(CacheOptions):
    csv: File = File("FILE", "Also write the result as CSV.", group="Output", page="reports.md")
    plot: File = File("FILE", "Also draw the result, as .png or .svg.", page="reports.md")
    pins: File = File("FILE", "Write the pins as a requirements file.", page="reports.md")
    verbose: Switch = Switch("Print every table and note before the answer.", page="reports.md")
    check: Switch = Switch("Exit 1 on a regression or with no fix, 3 if inconclusive.")
    fail_on: Parsed[str | None] = choice(
        "inconclusive|regression|never",
        "The mildest verdict that fails. --check is the first.",
        default="",
        page="ci.md",
    )


class ReportOptions(ResultOptions):
    run: Argument = Argument("[RUN | RESULT.json]", "The result to show.", default="the latest run")
    list: Switch = Switch("Show the past runs.")
    schema: Switch = Switch("Print the JSON Schema of a result.")

    @property
    def asked(self) -> Sequence[str]:
        return [word for key in ("run", "list", "schema") for word in self.words.get(key, [])]


class RunOptions(ResultOptions):
    good: Text = Text(
        "STATE",
        "What worked: a venv, a freeze or lock file, REV:PATH, or a day.",
        group="What varies",
        page="states.md",
        anchor=_state,
        reproduced=True,
    )
    bad: Text = Text(
        "STATE",
        "What does not.",
        default="the active venv, PATH, or today",
        page="states.md",
        anchor=_state,
        reproduced=True,
    )
    cudnn: CommaList = _axis("cuDNN releases to compare; also `system`, or a folder.")
    cudnn_build: Parsed[str] = choice(
        "full|jit",
        "jit takes NVIDIA's wheels of 15 MiB, runs only attention, and pins the full package.",
        page="calls.md#the-jit-build",
        reproduced=True,
    )
    cublas: CommaList = _axis("cuBLAS releases to compare; also `system`, or a folder.")
    nccl: CommaList = _axis("NCCL releases to compare.")
    torch: CommaList = _axis("torch releases to compare.")
    pkg: Pairs = Pairs("NAME=R", "Any package as an axis.", holds_versions=True)
    env: Pairs = Pairs(
        "NAME=A,B",
        "An environment variable as an axis. Empty is unset; one value only sets it.",
        page="releases.md#variables-and-pythons",
        holds_versions=True,
        reproduced=True,
    )
    cuda: Parsed[str | None] = choice(
        "12|13",
        "The CUDA major, where the ranges do not settle it.",
        default="",
        page="environments.md#cuda-python-and-torch",
    )
    per: Parsed[str] = choice("release|minor", "minor keeps the newest release of each minor.")
    pre: Switch = Switch("Ranges hold pre-releases and nightlies.", page="releases.md#ranges")
    baseline: Pairs = Pairs(
        "[NAME=]VERSION",
        "The known-good version of an axis.",
        default="the base's, or the oldest that runs",
        page="releases.md#the-baseline",
        anchor=_folders,
        holds_versions=True,
    )
    matrix: Text = Text(
        "NAME|FILE",
        "Options from a preset or a TOML file. Flags win.",
        page="releases.md#matrix-files",
    )

    workload: Repeatable = Repeatable(
        "NAME|FILE",
        "What to run. NAME:case picks one case.",
        group="The job",
        default="conv, gemm, transcribe, sweep",
        page="workloads.md",
        anchor=_script,
        reproduced=True,
    )
    command: Command = Command(
        "[-- COMMAND]",
        "A job to time as a whole process.",
        page="workloads.md#a-script-or-a-command",
        anchor=_existing_file,
    )
    serve: Text = Text(
        "LINE",
        "A server that listens on {port}. The command is its client.",
        page="workloads.md#a-server",
        reproduced=True,
    )
    pytest: Repeatable = Repeatable(
        "ARG",
        "A path or node id. Each test is a case, and is timed if it uses `benchmark`.",
        page="workloads.md#pytest-and-asv-suites",
        anchor=_path_if(lambda word: not word.strip().startswith("-")),
        reproduced=True,
    )
    asv: Text = Text(
        "DIR[::REGEX]",
        "An asv suite. Each time_* and peakmem_* is a case.",
        page="workloads.md#pytest-and-asv-suites",
        anchor=_path,
        reproduced=True,
    )
    skip: Repeatable = Repeatable("NAME:case", "Leave a case out.", anchor=_script, reproduced=True)
    param: Pairs = Pairs(
        "NAME=VALUE", "A value for the cases that take it.", anchor=_verbatim, reproduced=True
    )
    with_: Repeatable = Repeatable("REQ", "Also install this.", page="workloads.md#dependencies")
    with_requirements: Repeatable = Repeatable(
        "STATE",
        "Also install what this file, or any other state, holds.",
        page="workloads.md#dependencies",
        anchor=_state,
    )
    project: File = File(
        "DIR",
        "Install this project's source, editable, with its locked or declared dependencies.",
        page="states.md#your-project",
        anchor=_path,
        reproduced=True,
    )
    extra: Repeatable = Repeatable(
        "NAME", "An extra of the project or lock.", page="states.md#states", reproduced=True
    )
    group: Repeatable = Repeatable("NAME", "One of its dependency groups.", reproduced=True)
    all_extras: Switch = Switch("All of its extras.", reproduced=True)
    all_groups: Switch = Switch("All of its groups.", reproduced=True)
    as_of: Parsed[date | None] = Parsed(
        "DATE",
        "Resolve every dependency as of that day, such as 2025-05-01.",
        parse_day,
        page="environments.md#dependencies-of-their-day",
    )
    base: File = File(
        "VENV",
        "Vary only the axes, on top of this venv or conda environment.",
        page="environments.md#on-top-of-your-own-environment",
        anchor=_path,
        reproduced=True,
    )
    python: Listed = Listed(
        "X[,Y]",
        "The environments' Python: a version or a path. Several are an axis.",
        page="releases.md#variables-and-pythons",
        anchor=_folders,
        holds_versions=True,
    )
    device: Text = Text(
        "cuda|cuda:N|cpu",
        "N counts the visible cards in nvidia-smi's order.",
        default="cuda, or cpu if there is no NVIDIA card and nothing needs one",
        reproduced=True,
    )

    metric: Repeatable = Repeatable(
        "REGEX",
        "Take a figure from a command's output. A named group names it.",
        group="Measuring",
        default="its wall time",
        page="workloads.md#a-jobs-own-figures",
        anchor=_verbatim,
        reproduced=True,
    )
    metrics_json: Text = Text(
        "FILE",
        "Take the times, rates and sizes in the JSON that it writes, or with - prints.",
        page="workloads.md#a-jobs-own-figures",
        reproduced=True,
    )
    find: Parsed[Find] = choice(
        "regression|fix|all",
        "fix seeks the oldest release that cures the baseline; all places gains too.",
        page="releases.md#fixes-and-gains",
        reproduced=True,
    )
    pass_fail: Switch = Switch(
        "Judge by exit status and returned values, with no timing. 125 skips a release.",
        page="workloads.md#pass-or-fail",
        reproduced=True,
    )
    higher_is_better: Switch = Switch(
        "For a figure whose name and unit do not say.", reproduced=True
    )
    lower_is_better: Switch = Switch("The same, the other way.", reproduced=True)
    threshold: Parsed[float] = Parsed(
        "PERCENT",
        "The smallest steady or wall change that counts.",
        parse_percent,
        default="5%",
        reproduced=True,
    )
    tolerance: Text = Text(
        "PERCENT|off",
        "How far a returned number may move.",
        default="by its dtype",
        page="workloads.md#wrong-results",
        reproduced=True,
    )
    cpu_reference: Switch = Switch(
        "Also time each case on the CPU, and flag a slower GPU.",
        page="workloads.md#the-cpu-reference",
        reproduced=True,
    )
    no_profile: Switch = Switch(
        "Do not trace the calls that account for each finding.",
        page="explain.md#the-cause",
        reproduced=True,
    )
    no_fork: Switch = Switch(
        "Start each sample as a fresh process, which imports anew.",
        page="method.md#forks",
        reproduced=True,
    )
    serial: Switch = Switch(
        "One process at a time, for a job that cannot run beside a copy of itself.",
        page="method.md#rounds",
        reproduced=True,
    )
    timeout: Parsed[float] = Parsed(
        "SECONDS",
        "The limit for one case in one process.",
        parse_duration,
        default="300",
        reproduced=True,
    )
    budget: Parsed[float | None] = Parsed(
        "DURATION",
        "The limit for the run, builds included, such as 20m.",
        parse_duration,
        reproduced=True,
    )
    resume: Switch = Switch(
        "Go on with this command's interrupted run.", page="faults.md#stopping-and-resuming"
    )

    gpus: CommaList = CommaList(
        "N,N,...",
        "Spread the samples over these GPUs, of one model.",
        group="Where samples are taken",
        page="clusters.md",
    )
    executor: Parsed[str] = choice(
        "local|slurm", "slurm takes the samples in jobs.", page="clusters.md"
    )
    slurm_partition: Text = Text("NAME", "The jobs' partition.", default="the cluster's")
    slurm_time: Text = Text("DURATION", "The limit for one job.", default="30m")
    slurm_gres: Text = Text("GRES", "What a job asks for.", default="gpu:1")
    slurm_cpus: Text = Text("N", "Cores for each job.", default="the cluster's")
    slurm_mem: Text = Text("SIZE", "Memory for each job, such as 32G.", default="the cluster's")
    slurm_jobs: Text = Text("N", "How many jobs run at once.", default="4")
    slurm_option: Pairs = Pairs("NAME=VALUE", "Any other long option of sbatch.", merges=False)

    index_url: Text = Text(
        "URL",
        "As in pip and uv.",
        default="their settings",
        group="Installing",
        page="environments.md#indexes",
        anchor=_location,
    )
    extra_index_url: Repeatable = Repeatable("URL", "As in pip.", anchor=_location)
    find_links: Repeatable = Repeatable("DIR|URL", "As in pip and uv.", anchor=_location)
    no_index: Switch = Switch("Use --find-links only.")
    installer: Parsed[str] = choice(
        "uv|virtualenv", "What builds the environments.", reproduced=True
    )


class DoctorOptions(RunOptions):
    json: File = File("[FILE]", "The machine report, as JSON.")


class FetchOptions(RunOptions):
    dest: File = File("DIR", "The folder to fill.")
    target: File = File(
        "FILE", "The offline host's `doctor --json`.", default="this machine", anchor=_path
    )


class RecordOptions(ListOptions):
    command: Command = Command("-- COMMAND", "The job, which is run once.", anchor=_existing_file)
    dest: File = File("FILE", "The calls file to write, such as calls.jsonl.", page="calls.md")
    base: File = File("VENV", "The job's venv or conda environment.", default="the active one")
    budget: Parsed[float | None] = Parsed(
        "DURATION", "End the job after this long, such as 30s.", parse_duration
    )


class ExplainOptions(CacheOptions):
    run: Argument = Argument(
        "[RUN | RESULT.json]", "The result to explain.", default="the latest run"
    )
    dest: File = File("DIR", "The folder for repro.py, report.md and result.json.")
    case: Text = Text("NAME[:METRIC][@RELEASE]", "The finding to explain.", default="the largest")
    save_inputs: Switch = Switch("Save the job's own values, if made-up ones do not show it.")
    budget: Parsed[float | None] = Parsed(
        "DURATION", "The limit, builds included, such as 2m.", parse_duration
    )
    param: Pairs = Pairs("NAME=VALUE", "Give again a value that the result has masked.")
    index_url: Text = Text("URL", "As in pip and uv.", default="the run's")
    extra_index_url: Repeatable = Repeatable("URL", "As in pip.")
    find_links: Repeatable = Repeatable("DIR|URL", "As in pip and uv.")
    no_index: Switch = Switch("Use --find-links only.")
