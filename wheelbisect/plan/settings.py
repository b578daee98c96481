"""Options, checked and typed. Nothing here touches the network or installs anything."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name
from platformdirs import user_cache_path

from wheelbisect import nvidia
from wheelbisect.errors import BadInputError, suggest
from wheelbisect.plan.cases import Case, select_cases
from wheelbisect.plan.figure import FigureRule, parse_figure_rule
from wheelbisect.plan.matrix import Options, choice, one
from wheelbisect.plan.placement import Slurm, read_gpus, read_slurm
from wheelbisect.plan.quantities import parse_duration, parse_percent
from wheelbisect.plan.ranges import Range, parse_range
from wheelbisect.plan.workloads import Workload, parse_requirement
from wheelbisect.redact import remember_if_secret


@dataclass(frozen=True)
class Settings:
    # Keyed by package, or by `cudnn`, `cublas` or `nccl`, whose package depends on the CUDA major.
    ranges: dict[str, Range]
    baselines: dict[str, Range]
    cuda: int | None
    per_minor: bool
    cases: tuple[Case, ...]
    extra_requirements: tuple[Requirement, ...]
    python: str | None
    base: Path | None
    gpus: tuple[int, ...]  # none on the CPU
    slurm: Slurm | None
    threshold: float
    timeout: float
    budget: float | None
    installer: str
    cache_dir: Path
    figure_rule: FigureRule | None
    compares: bool  # whether returned values are
    tolerance: float | None  # None for each dtype's own
    cpu_reference: bool
    profiles: bool
    forks: bool

    @property
    def gpu(self) -> int | None:
        return self.gpus[0] if self.gpus else None

    @property
    def spans_gpus(self) -> bool:
        """Whether one sample is meant to use every visible GPU."""
        collectives = (each.is_built_in and each.name == "allreduce" for each in self.workloads)
        return "nccl" in self.ranges or any(collectives)

    @property
    def workloads(self) -> list[Workload]:
        return list(dict.fromkeys(case.workload for case in self.cases))

    @property
    def libraries(self) -> list[str]:
        """The axes that are cuDNN, cuBLAS or NCCL."""
        return [key for key in self.ranges if key in nvidia.TITLES]

    def places(self, key: str) -> list[str]:
        """The library copies that an axis or its baseline names."""
        ranges = filter(None, (self.ranges[key], self.baselines.get(key)))
        return list(dict.fromkeys(place for each in ranges for place in each.places))

    @property
    def requirements(self) -> list[Requirement]:
        needed = [item for workload in self.workloads for item in workload.requirements]
        if self.gpu is not None:
            needed += [item for workload in self.workloads for item in workload.cuda_requirements]
        return list(dict.fromkeys([*needed, *self.extra_requirements]))

    @property
    def needs_torch(self) -> bool:
        """As far as can be told without resolving."""
        return "torch" in (*self.ranges, *(canonicalize_name(r.name) for r in self.requirements))


def read_settings(options: Options, needs_axes: bool = True) -> Settings:
    ranges, cuda = _ranges(options)
    if not ranges and (needs_axes or options.get("baseline")):
        raise BadInputError(
            "there is nothing to vary",
            "Give an axis, such as --cudnn 9.1..9.7 or --pkg numpy=2.2..2.3, or a --matrix.",
        )
    budget = one(options, "budget")
    picks, skips, command = (options.get(key, []) for key in ("workload", "skip", "command"))
    cases = select_cases(picks, skips, _params(options), command)
    tolerance = (one(options, "tolerance") or "").lower()
    gpus = read_gpus(options)
    settings = Settings(
        ranges=ranges,
        baselines=_baselines(options.get("baseline", []), list(ranges)),
        cuda=cuda,
        per_minor=choice(options, "per", ("release", "minor")) == "minor",
        cases=cases,
        extra_requirements=tuple(parse_requirement(w, "--with") for w in options.get("with", [])),
        python=one(options, "python"),
        base=_base(options),
        gpus=gpus,
        slurm=read_slurm(options, gpus),
        threshold=parse_percent(one(options, "threshold") or "5%", "threshold"),
        timeout=parse_duration(one(options, "timeout") or "300", "timeout"),
        budget=parse_duration(budget, "budget") if budget else None,
        installer=choice(options, "installer", ("uv", "virtualenv")),
        cache_dir=read_cache_dir(options),
        figure_rule=_figure_rule(options, cases),
        compares=tolerance != "off",
        tolerance=parse_percent(tolerance, "tolerance") if tolerance not in ("", "off") else None,
        cpu_reference=bool(options.get("cpu-reference")),
        profiles=not options.get("no-profile"),
        forks=not options.get("no-fork"),
    )
    if len(gpus) > 1 and settings.spans_gpus:
        raise BadInputError(
            "--gpus gives each sample one GPU, and NCCL needs several",
            "Leave it out, and choose the cards with CUDA_VISIBLE_DEVICES.",
        )
    return settings


def read_cache_dir(options: Options) -> Path:
    return Path(one(options, "cache-dir") or user_cache_path("wheelbisect")).expanduser().resolve()


def _base(options: Options) -> Path | None:
    base = one(options, "base")
    if base and "python" in options:
        raise BadInputError("--base has a Python of its own", "Leave out --python.")
    # Not resolved: a venv's interpreter is a link that leads out of it.
    return Path(base).expanduser().absolute() if base else None


def read_axis_keys(options: Options) -> list[str]:
    return list(_ranges(options)[0])


def _ranges(options: Options) -> tuple[dict[str, Range], int | None]:
    written = [(k, ",".join(options[k])) for k in (*nvidia.TITLES, "torch") if k in options]
    written += [_split_pkg(word) for word in options.get("pkg", [])]
    ranges: dict[str, Range] = {}
    for name, text in written:
        if nvidia.axis_key(name) in ranges:
            raise BadInputError(f"{name} is an axis twice", "Join its ranges with a comma.")
        ranges[nvidia.axis_key(name)] = _range(nvidia.axis_key(name), text)
    majors = {major for name, _ in written if (major := nvidia.cuda_of(name))}
    if "cuda" in options:
        majors.add(int(choice(options, "cuda", [str(major) for major in nvidia.CUDA_MAJORS])))
    if len(majors) > 1:
        raise BadInputError("the options name two CUDA majors", "One run uses one CUDA major.")
    return ranges, next(iter(majors), None)


def _range(key: str, text: str) -> Range:
    parsed = parse_range(text)
    if parsed.places and key not in nvidia.TITLES:
        raise BadInputError(
            f"{parsed.text!r} is not a version range of {key}",
            "Only cuDNN, cuBLAS and NCCL can be `system` or a folder. For a folder of wheels, use"
            " --find-links.",
        )
    return parsed


def _split_pkg(word: str) -> tuple[str, str]:
    match = re.fullmatch(r"\s*([\w.-]+)\s*(?:=(?!=[^=])|(?=[<>=!~]))(.*)", word)
    try:
        if match:
            return canonicalize_name(match[1], validate=True), match[2]
    except InvalidName:
        pass
    raise BadInputError(f"--pkg {word!r} is not NAME=RANGE", "For example: --pkg numpy=2.2..2.3")


def _baselines(words: Sequence[str], axes: Sequence[str]) -> dict[str, Range]:
    baselines: dict[str, Range] = {}
    for word in words:
        name, _, version = word.replace("==", "=").rpartition("=")
        if not name and len(axes) > 1:
            raise BadInputError(
                f"--baseline {word} does not say which axis it is for",
                f"Write NAME=VERSION, such as {axes[0]}={version}.",
            )
        axis = nvidia.axis_key(name) if name else axes[0]
        if axis not in axes:
            raise BadInputError(f"--baseline names {name}, which is no axis", suggest(axis, axes))
        if axis in baselines or (".." in version and "/" not in version) or "," in version:
            raise BadInputError(f"{axis} has more than one baseline", "Give one version for it.")
        baselines[axis] = _range(axis, version)
    return baselines


def _params(options: Options) -> dict[str, str]:
    params = {}
    for word in options.get("param", []):
        name, equals, value = word.partition("=")
        if not equals:
            raise BadInputError(f"--param {word!r} is not NAME=VALUE", "For example: size=512")
        remember_if_secret(name.strip(), value)
        params[name.strip().replace("-", "_")] = value
    return params


def _figure_rule(options: Options, cases: Sequence[Case]) -> FigureRule | None:
    pattern = options["metric"][-1] if one(options, "metric") else None
    if pattern and not any(case.command for case in cases):
        raise BadInputError(
            "--metric reads the output of a whole process, and this run has none",
            "Give a command after --, or a script with no bench_* function as --workload.",
        )
    return parse_figure_rule(pattern, bool(options.get("higher-is-better")))
