"""Where samples are taken: on which GPUs of this machine, or in which Slurm jobs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from wheelbisect.config.options import RunOptions
from wheelbisect.config.quantities import parse_count, parse_duration, parse_size
from wheelbisect.errors import BadInputError

MOST_AT_ONCE = 64
# The tool sets these itself, or could not follow a job that had them.
_RESERVED = (
    *("job-name", "output", "error", "open-mode", "chdir", "array", "wrap", "wait", "parsable"),
    *("requeue", "no-requeue", "signal", "nodes", "ntasks", "clusters", "test-only", "export"),
)
_PLAIN = re.compile(r"[\w.,:=@+&|*/()\[\] -]+")
_ASKS_FOR_GPU = re.compile(r"gres|gpus(-per-\w+)?")


@dataclass(frozen=True)
class Slurm:
    """The Slurm jobs in which samples are taken."""

    jobs: int  # at once
    sbatch: dict[str, str | bool]  # by long option


def read_gpus(options: RunOptions) -> tuple[int, ...]:
    """The numbers of the GPUs to use, or none on the CPU."""
    device = options.device or "cuda"
    match = re.fullmatch(r"cpu|cuda(?:\s*:\s*(\d{1,9}))?", device.lower())
    if not match:
        raise BadInputError(f"there is no device {device!r}", "Choose cuda, cuda:N or cpu.")
    if not options.gpus:
        return () if match[0] == "cpu" else (int(match[1] or 0),)
    if match[0] != "cuda":
        raise BadInputError(f"--gpus and --device {device} disagree", "Leave out one of them.")
    words = ",".join(options.gpus).replace(",", " ").split()
    if not words or not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
        raise BadInputError(
            f"--gpus {','.join(options.gpus)!r} is no list of numbers", "For example: 0,1,2,3"
        )
    return tuple(dict.fromkeys(map(int, words)))


def read_slurm(options: RunOptions, gpus: Sequence[int]) -> Slurm | None:
    if options.executor == "local":
        # A matrix file's Slurm options may be set aside with --executor local.
        given = [key for key in options.words if key.startswith("slurm-")]
        if given and "executor" not in options.words:
            raise BadInputError(f"--{given[0]} is for Slurm", "Add --executor slurm.")
        return None
    if any(gpus) or "gpus" in options.words:
        raise BadInputError(
            "Slurm chooses each job's GPU",
            "Use --slurm-jobs in place of --gpus or --device cuda:N.",
        )
    seconds = parse_duration(options.slurm_time or "30m", "time limit")
    if seconds < 60 or re.fullmatch(r"[\d.]+", options.slurm_time or ""):
        raise BadInputError("--slurm-time needs a unit, and a minute or more", "For example: 45m")
    sbatch: dict[str, str | bool] = {"time": str(math.ceil(seconds / 60))}
    if options.slurm_cpus:
        sbatch["cpus-per-task"] = str(parse_count(options.slurm_cpus, "--slurm-cpus", 4096))
    if options.slurm_mem:
        sbatch["mem"] = f"{math.ceil(parse_size(options.slurm_mem, '--slurm-mem') / 2**20)}M"
    words = []
    if options.slurm_partition:
        words.append(f"partition={options.slurm_partition}")
    if options.slurm_gres:
        words.append(f"gres={options.slurm_gres}")
    for word in (*words, *options.slurm_option):
        name, value = _option(word)
        sbatch[name] = value
    if gpus and not any(map(_ASKS_FOR_GPU.fullmatch, sbatch)):
        sbatch["gres"] = "gpu:1"
    jobs = parse_count(options.slurm_jobs or "4", "--slurm-jobs", MOST_AT_ONCE)
    return Slurm(jobs, sbatch)


def _option(word: str) -> tuple[str, str | bool]:
    """Parses an sbatch option. Nothing passes that could end a script's line, or open a quote."""
    name, equals, value = (part.strip() for part in word.partition("="))
    name = name.lstrip("-").lower().replace("_", "-")
    if not re.fullmatch("[a-z][a-z-]+", name) or (equals and not _PLAIN.fullmatch(value)):
        raise BadInputError(
            f"{word!r} is no option for sbatch",
            "Write a long option as NAME=VALUE, with no quote, # or line break: account=lab.",
        )
    if name in _RESERVED:
        raise BadInputError(f"wheelbisect cannot follow a job with sbatch's --{name}", "Drop it.")
    return name, value or True
