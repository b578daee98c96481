"""Whether the ranges can run on this GPU, by the releases that the tool knows without an index."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelbisect import nvidia
from wheelbisect.config.ranges import Range
from wheelbisect.config.settings import Config
from wheelbisect.doctor.preflight import driver_tip
from wheelbisect.documents import Check
from wheelbisect.packages.torch_builds import TorchBuild, default_builds
from wheelbisect.system.gpu import Gpu

_FIRST_BLACKWELL_CUDNN = Version("9.7")
_MOST_MINORS = {8: range(8, 10), 9: range(30), 12: range(10), 13: range(6)}
_MAJORS = {"cudnn": (8, 9), "cublas": nvidia.CUDA_MAJORS, "nccl": ()}


def check_fit(config: Config, gpu: Gpu, own_torch: TorchBuild | None) -> Iterator[Check]:
    """Checks each range against the GPU and its driver. `own_torch` is the base's torch."""
    builds = _torch_builds(config, own_torch)
    usable = [build for build in builds if not build.cannot_use(gpu)]
    if builds and not usable:
        yield _no_torch(builds, gpu)
        return
    if builds and ("torch" in config.ranges or not config.ranges):
        problems = {build.version: build.cannot_use(gpu) for build in builds}
        yield from _summarise("torch", problems, is_wanted="torch" in config.ranges)
    for library in config.libraries:
        versions = _one_of_each_minor(library, config.ranges[library])
        if versions:
            problems = {v: _obstacle(library, v, gpu, config.cuda, usable) for v in versions}
            yield from _summarise(nvidia.TITLES[library], problems, is_wanted=True)
            running = [version for version in versions if not problems[version]]
            yield from _warnings(library, running, gpu, builds, usable)


def _torch_builds(config: Config, own_torch: TorchBuild | None) -> list[TorchBuild]:
    if own_torch and "torch" not in config.ranges:
        return [own_torch] if own_torch.cuda or config.needs_torch else []
    if not config.needs_torch:
        return []
    specifiers = [r.specifier for r in config.requirements if canonicalize_name(r.name) == "torch"]
    wanted = config.ranges.get("torch")
    named = []
    for specifier in specifiers:
        named += [Version(each.version.removesuffix(".*")) for each in specifier]
    if wanted:
        named += _named(wanted)
    builds = default_builds(named)
    if wanted:
        resolved = wanted.among(build.version for build in builds)
        builds = [build for build in builds if resolved.holds(build.version)]
    for specifier in specifiers:
        builds = [build for build in builds if specifier.contains(build.version)]
    if config.cuda:
        builds = [build for build in builds if build.cuda and build.cuda[0] == config.cuda]
    return builds


def _no_torch(builds: Sequence[TorchBuild], gpu: Gpu) -> Check:
    """The error for a GPU that none of the builds can use.

    It quotes the nearest miss: the newest build for a new card, and otherwise the oldest.
    """
    is_new_card = builds[0].cuda and builds[0].cuda < (12, 8) and gpu.sm >= nvidia.BLACKWELL
    build = builds[-1] if is_new_card else builds[0]
    if not build.cuda:
        tip = "Install a CUDA build of torch, or add --device cpu."
    elif build.cuda[0] > gpu.cuda_major:
        tip = driver_tip(build.cuda[0])
    elif is_new_card:
        tip = "Choose torch 2.8 or later."
    else:
        tip = "Choose an older torch: up to 2.7 they run from sm_50. Else it takes a newer card."
    return Check("range", "error", build.cannot_use(gpu) or "", tip)


def _one_of_each_minor(library: str, wanted: Range) -> list[Version]:
    """A version of each minor in the range: what a card or a torch accepts goes by minors."""
    minors = []
    for major in _MAJORS[library]:
        minors += [Version(f"{major}.{minor}") for minor in _MOST_MINORS[major]]
    held = sorted(filter(wanted.among(minors).holds, [*minors, *_named(wanted)]))
    return list({version.release[:2]: version for version in held}.values())


def _named(wanted: Range) -> Iterator[Version]:
    for text in (*wanted.named, *(each.version for each in wanted.specifiers)):
        with suppress(InvalidVersion):
            version = Version(text.removesuffix(".*"))
            if len(version.release) > 1:
                yield version


def _obstacle(
    library: str, version: Version, gpu: Gpu, cuda: int | None, usable: Sequence[TorchBuild]
) -> str | None:
    """Why this version of the library cannot run here, or None."""
    if library == "cublas":
        cuda = version.major
    if cuda and cuda > gpu.cuda_major:
        return f"it needs CUDA {cuda}, and driver {gpu.driver} is too old for that"
    if refusal := nvidia.card_refuses(nvidia.package_name(library, cuda or 12), version, gpu.sm):
        return refusal
    refusals = []
    for build in usable:
        if build.cuda:
            package = nvidia.package_name(library, cuda or build.cuda[0])
            refusals.append(build.refuses(package, version, gpu))
    if refusals and all(refusals):
        return f"no torch for this GPU takes it: {refusals[-1]}"
    return None


def _summarise(title: str, problems: dict[Version, str | None], is_wanted: bool) -> Iterator[Check]:
    running = [version for version, problem in problems.items() if not problem]
    if running:
        yield Check("range", "ok", f"{title} {_span(running)} can run on this GPU and driver")
    barred = [version for version in problems if version not in running]
    if is_wanted and barred:
        message = f"{title} {_span(barred)} cannot run: {problems[barred[0]]}"
        if running:
            yield Check("range", "warning", message, "Those releases will be unsupported.")
        else:
            yield Check("range", "error", message, "Choose other releases, or another machine.")


def _warnings(
    library: str,
    versions: Sequence[Version],
    gpu: Gpu,
    builds: Sequence[TorchBuild],
    usable: Sequence[TorchBuild],
) -> Iterator[Check]:
    title = nvidia.TITLES[library]
    early = [v for v in versions if library == "cudnn" and v < _FIRST_BLACKWELL_CUDNN]
    if early and gpu.sm >= nvidia.BLACKWELL:
        message = f"this sm_{gpu.sm} GPU is newer than cuDNN {_span(early)}"
        yield Check("range", "warning", message, "Expect failures or slow fallbacks before 9.7.")

    def fitting(version: Version, among: Sequence[TorchBuild]) -> list[TorchBuild]:
        found = []
        for build in among:
            built = build.built_against(library)
            if built and built[0] == version.major and not build.is_too_old(library, version):
                found.append(build)
        return found

    unfit = [v for v in versions if fitting(v, builds) and not fitting(v, usable)]
    if unfit:
        message = f"{title} {_span(unfit)} needs an old torch: "
        message += fitting(unfit[-1], builds)[-1].cannot_use(gpu) or ""
        yield Check(
            "range", "warning", message, "A newer torch is used, with such releases marked."
        )


def _span(versions: Sequence[Version]) -> str:
    ends = (f"{version.major}.{version.minor}" for version in (min(versions), max(versions)))
    return " to ".join(dict.fromkeys(ends))
