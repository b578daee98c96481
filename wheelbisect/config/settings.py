"""Options, checked and typed. Nothing here touches the network or installs anything."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from platformdirs import user_cache_path

from wheelbisect import nvidia
from wheelbisect.config.calls_files import SWEEP, for_jit_build
from wheelbisect.config.cases import select_cases
from wheelbisect.config.figures import PRINTED, SKIP_PREFIX, Figures, parse_figures
from wheelbisect.config.option_kinds import Words
from wheelbisect.config.options import CacheOptions, RunOptions
from wheelbisect.config.placement import Slurm, read_gpus, read_slurm
from wheelbisect.config.quantities import parse_percent
from wheelbisect.config.ranges import Range, parse_range
from wheelbisect.config.states.contents import Contents, gives_way, is_pinned, read_contents
from wheelbisect.config.suites import read_suites
from wheelbisect.config.variables import read_variables
from wheelbisect.config.workloads import parse_requirement, read_command
from wheelbisect.errors import BadInputError, suggest
from wheelbisect.model import Case, Workload
from wheelbisect.redact import remember_arguments, remember_if_secret


@dataclass(frozen=True)
class Config:
    """The options, and what takes several of them, or a file, to tell."""

    options: RunOptions
    # Keyed by package, or by `cudnn`, `cublas` or `nccl`, whose package depends on the CUDA major.
    ranges: dict[str, Range]
    baselines: dict[str, Range]
    variables: dict[str, list[str]]  # one with several values is an axis
    pythons: list[str]
    cuda: int | None
    cases: tuple[Case, ...]
    extra_requirements: tuple[Requirement, ...]
    contents: Contents
    base: Path | None
    gpus: tuple[int, ...]  # none on the CPU
    slurm: Slurm | None
    cache_dir: Path
    figures: Figures | None
    compares: bool  # whether returned values are
    tolerance: float | None  # None for each dtype's own
    warnings: list[str]
    built: frozenset[str] = frozenset()  # the packages of which a plan has made a wheel
    left_out: str = ""  # a sentence on what the JIT build of cuDNN does not run
    lacks_card: bool = False  # and that is why it is on the CPU

    @property
    def gpu(self) -> int | None:
        return self.gpus[0] if self.gpus else None

    @property
    def is_jit(self) -> bool:
        return self.options.cudnn_build == "jit"

    @property
    def spans_gpus(self) -> bool:
        """Whether one sample is meant to use every visible GPU."""
        collectives = (each.is_built_in and each.name == "allreduce" for each in self.workloads)
        return "nccl" in self.ranges or any(collectives)

    @property
    def workloads(self) -> list[Workload]:
        return list(dict.fromkeys(case.workload for case in self.cases))

    @property
    def folders(self) -> set[Path]:
        """Where the job's own files lie."""
        own = (each for each in self.workloads if not (each.is_built_in or each.suite))
        return {Path.cwd(), *(each.path.resolve().parent for each in own if each.path.name)}

    @property
    def spares_sources(self) -> bool:
        """Whether the job imports the user's working tree, in which no bytecode may be left."""
        has_suite = any(each.suite for each in self.workloads)
        return bool(self.contents.states or self.contents.sources or has_suite)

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
        if "cudnn" in self.ranges:  # unless the user has chosen a release of their own
            chosen = {*self.ranges, *(canonicalize_name(r.name) for r in self.extra_requirements)}
            for workload in self.workloads:
                own = workload.cudnn_requirements
                needed += [item for item in own if canonicalize_name(item.name) not in chosen]
        needed = [_beneath_axes(item, self.ranges) for item in needed]
        return list(dict.fromkeys([*needed, *self.extra_requirements]))

    @property
    def overrides(self) -> list[Requirement]:
        """What replaces any package's own requirement, by the user's files or a script's header."""
        found = list(self.contents.overrides)
        for workload in self.workloads:
            for line in workload.uv_settings.get("override-dependencies", ()):
                found.append(parse_requirement(str(line), workload.path.name))
        return [item for item in found if not gives_way(canonicalize_name(item.name), self.ranges)]

    @property
    def needs_torch(self) -> bool:
        """As far as can be told without resolving."""
        return "torch" in (*self.ranges, *(canonicalize_name(r.name) for r in self.requirements))


def _beneath_axes(item: Requirement, axes: Collection[str]) -> Requirement:
    """An axis outranks a pin in a script's header. A bound there still says what it needs."""
    if is_pinned(item) and gives_way(canonicalize_name(item.name), axes):
        item = copy(item)
        item.specifier, item.url = SpecifierSet(), None
    return item


def read_config(words: Words, needs_axes: bool = True) -> Config:
    options = RunOptions.of(words)
    for arguments in (options.command, options.pytest, [f"--{word}" for word in options.param]):
        remember_arguments(arguments)
    ranges, cuda = _ranges(options)
    variables = read_variables(options.env)
    has_settings = any(len(values) > 1 for values in (_pythons(options), *variables.values()))
    _require_one_question(options, bool(ranges), has_settings, needs_axes)
    params, warnings = _params(options)
    suites = list(read_suites(options.pytest, options.asv))
    cases, left_out = _cases(options, ranges, params, suites)
    options.parse_all()
    if options.pass_fail and (options.metric or options.metrics_json or options.cpu_reference):
        raise BadInputError(
            "--pass-fail times nothing", "Leave it out, or else what asks for a figure."
        )
    if options.python and options.base:
        raise BadInputError("--base has a Python of its own", "Leave out --python.")
    extra = [parse_requirement(word, "--with") for word in options.with_]
    needed = (*extra, *(item for case in cases for item in case.workload.requirements))
    contents = read_contents(options, ranges, {canonicalize_name(item.name) for item in needed})
    options = RunOptions.of(contents.beneath(words))
    tolerance, gpus = (options.tolerance or "").lower(), read_gpus(options)
    config = Config(
        options=options,
        ranges=ranges,
        baselines=_baselines(options.baseline, list(ranges)),
        variables=variables,
        pythons=_pythons(options),
        cuda=cuda,
        cases=cases,
        extra_requirements=(*extra, *contents.requirements),
        contents=contents,
        # Not resolved: a venv's interpreter is a link that leads out of it.
        base=options.base.absolute() if options.base else None,
        gpus=gpus,
        slurm=read_slurm(options, gpus),
        cache_dir=read_cache_dir(options),
        figures=_figures(options, cases),
        compares=tolerance != "off",
        tolerance=parse_percent(tolerance, "tolerance") if tolerance not in ("", "off") else None,
        warnings=warnings,
        left_out=left_out,
    )
    uses_paths = gpus or config.libraries or any(case.command for case in cases)
    if ":" in str(config.cache_dir) and uses_paths:
        raise BadInputError(
            f"the cache {config.cache_dir} has a colon, which PATH and LD_LIBRARY_PATH cannot hold",
            "Give another --cache-dir.",
        )
    warnings += _unused_by_default(config)
    if len(gpus) > 1 and config.spans_gpus:
        raise BadInputError(
            "--gpus gives each sample one GPU, and NCCL needs several",
            "Leave it out, and choose the cards with CUDA_VISIBLE_DEVICES.",
        )
    return config


def _cases(
    options: RunOptions,
    ranges: Mapping[str, Range],
    params: Mapping[str, str],
    suites: Sequence[Workload],
) -> tuple[tuple[Case, ...], str]:
    """And a sentence on what is left out, if anything is."""
    is_jit, picks = options.cudnn_build == "jit", options.workload
    if is_jit and ("cudnn" not in ranges or ranges["cudnn"].places):
        raise BadInputError(
            "--cudnn-build jit chooses among wheels", "Give a range of releases with --cudnn."
        )
    if not (picks or options.command or suites):
        picks = _default_workloads(options)
    if options.serve and not options.command:
        raise BadInputError("--serve needs a client", "Give it last: -- python load.py {port}")
    has_figures = options.metric or options.metrics_json
    skips = [s for s in options.skip if not (has_figures and s.strip().startswith(SKIP_PREFIX))]
    job = read_command(options.command, options.serve or "") if options.command else None
    cases = select_cases(picks, skips, params, job, suites)
    cases = tuple(replace(case, is_timed=not options.pass_fail) for case in cases)
    has_calls = any(case.calls for case in cases)
    if has_calls and options.pass_fail:
        raise BadInputError("a calls file is always timed", "Leave out --pass-fail.")
    if has_calls and options.good:
        raise BadInputError(
            "a calls file is run on ranges of releases, and not on two states",
            "Give --cudnn, --cublas or --torch in place of --good.",
        )
    return for_jit_build(cases) if is_jit else (cases, "")


def _default_workloads(options: RunOptions) -> list[str]:
    if options.cudnn_build == "jit":
        return [f"{SWEEP}:attention"]
    functions = ["conv", "gemm", "transcribe"]
    return functions if options.good or options.pass_fail else [*functions, SWEEP]


def _unused_by_default(config: Config) -> Iterator[str]:
    options = config.options
    has_job = options.workload or options.command or options.pytest or options.asv
    own = (*nvidia.TITLES, "torch")
    others = [key for key in config.ranges if key not in own and not nvidia.comes_with_torch(key)]
    if others and not has_job:
        yield (
            f"no job was given. The default workloads need torch, a download of about 3 GiB, and do"
            f" not use {', '.join(others)}. Give --workload FILE, --pytest PATH or -- COMMAND."
        )


def read_cache_dir(options: CacheOptions) -> Path:
    folder = (options.cache_dir or user_cache_path("wheelbisect")).resolve()
    if folder.is_file():
        raise BadInputError(f"--cache-dir {folder} is a file", "Give a folder.")
    return folder


def _require_one_question(
    options: RunOptions, has_ranges: bool, has_settings: bool, needs_axes: bool
) -> None:
    if options.good and (has_ranges or has_settings or options.baseline or options.base):
        raise BadInputError(
            "--good finds its own axes, and is their baseline and their base",
            "Leave out the others. To vary a package on top of a state, use --with-requirements.",
        )
    if options.good and options.find == "fix":
        raise BadInputError(
            "--find fix searches a range of releases", "Give one with --pkg, in place of --good."
        )
    if options.baseline and has_settings and not has_ranges:
        raise BadInputError("the first value of --env or --python is its baseline", "Put it first.")
    varies = has_ranges or has_settings or options.good or options.bad
    if not varies and (needs_axes or options.baseline):
        raise BadInputError(
            "there is nothing to vary",
            "Give an axis, such as --cudnn 9.1..9.7 or --pkg numpy=2.2..2.3, a --good state, or a"
            " --matrix.",
        )


def _ranges(options: RunOptions) -> tuple[dict[str, Range], int | None]:
    words = options.words
    written = [(k, ",".join(words[k])) for k in (*nvidia.TITLES, "torch") if k in words]
    written += [_split_pkg(word) for word in options.pkg]
    ranges: dict[str, Range] = {}
    for name, text in written:
        if nvidia.axis_key(name) in ranges:
            raise BadInputError(f"{name} is an axis twice", "Join its ranges with a comma.")
        ranges[nvidia.axis_key(name)] = _range(nvidia.axis_key(name), text)
    majors = set(filter(None, [nvidia.cuda_of(name) for name, _ in written]))
    if options.cuda:
        majors.add(int(options.cuda))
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


def _pythons(options: RunOptions) -> list[str]:
    text = options.python or ""
    items = [text] if "/" in text and Path(text).exists() else text.split(",")
    return list(dict.fromkeys(filter(None, map(str.strip, items))))


def _params(options: RunOptions) -> tuple[dict[str, str], list[str]]:
    """And a warning for each that is given again, as if it were an axis."""
    params: dict[str, str] = {}
    warnings = {}
    for word in options.param:
        name, equals, value = word.partition("=")
        if not equals:
            raise BadInputError(f"--param {word!r} is not NAME=VALUE", "For example: size=512")
        remember_if_secret(name.strip(), value)
        name = name.strip().replace("-", "_")
        if name in params:
            warnings[name] = (
                f"--param {name} is given more than once, and only its last value is used. To"
                " compare values, have the job read a variable, and give --env NAME=A,B."
            )
        params[name] = value
    return params, list(warnings.values())


def _figures(options: RunOptions, cases: Sequence[Case]) -> Figures | None:
    file = options.metrics_json
    if (options.metric or file) and not any(case.command for case in cases):
        raise BadInputError(
            f"--{'metric' if options.metric else 'metrics-json'} reads the output of a whole"
            " process, and this run has none",
            "Give a command after --, or a script with no bench_* function as --workload.",
        )
    if file and file != PRINTED and (options.executor == "slurm" or "," in "".join(options.gpus)):
        raise BadInputError(
            f"samples on several GPUs or nodes would all write {file}",
            "Have the job print its JSON, and give --metrics-json -",
        )
    return parse_figures(options.metric, file, options.higher_is_better, options.lower_is_better)
