"""What a torch release was built for, read from its metadata, and what it can run with."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.packages.index.archives import UnreadableWheelError
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.wheels import Minor, Wheel
from wheelbisect.system.gpu import Gpu

# Metadata does not say which cuDNN a build was compiled against. It is the pinned one, but for
# these (torch, pinned cuDNN) pairs. For an unknown release the pin is a safe upper bound.
_OLDER_CUDNN_HEADERS = {((2, 8), (9, 10)): (9, 8), ((2, 9), (9, 10)): (9, 8)}

# (CUDA, cuDNN, cuBLAS) of the default builds, for an index that sends wheels only whole.
_DEFAULT_BUILDS = {
    (2, minor): pins
    for minors, pins in {
        (2, 3): ("12.1", "8.9.2.26", "12.1.3.1"),
        (4,): ("12.1", "9.1.0.70", "12.1.3.1"),
        (5, 6): ("12.4", "9.1.0.70", "12.4.5.8"),
        (7,): ("12.6", "9.5.1.17", "12.6.4.1"),
        (8, 9, 10): ("12.8", "9.10.2.21", "12.8.4.1"),
        (11,): ("13.0", "9.19.0.56", "13.1.0.3"),
        (12, 13): ("13.0", "9.20.0.48", "13.1.1.3"),
        (14,): ("13.0", "9.24.0.43", "13.1.1.3"),
        (15,): ("13.2", "9.26.0.51", "13.4.1.3"),
        (16,): ("13.2", "9.28.1.4", "13.4.3.11"),
    }.items()
    for minor in minors
}


@dataclass(frozen=True)
class TorchBuild:
    """One build of a torch release, and the NVIDIA libraries that it was made for."""

    version: Version
    cuda: Minor | None  # None for a CPU build
    pins: dict[str, Version]  # by library: cudnn, cublas, nccl
    requires: dict[str, Version] = field(default_factory=dict)  # all that comes with it, by package

    def built_against(self, library: str) -> Minor | None:
        if library not in self.pins:
            return None
        pinned = _minor(self.pins[library])
        return _OLDER_CUDNN_HEADERS.get((_minor(self.version), pinned), pinned)

    def is_too_old(self, library: str, version: Version) -> bool:
        """Whether a library is older than the headers that torch was built against.

        torch refuses such a cuDNN, and may miss symbols in the others.
        """
        return _minor(version) < (self.built_against(library) or (0, 0))

    def refuses(self, package: str, version: Version, gpu: Gpu | None) -> str | None:
        """Why this NVIDIA wheel cannot run under this torch, even with its check skipped."""
        library = nvidia.library_of(package)
        if not library or not self.cuda:
            return None
        title, built = nvidia.TITLES[library], self.built_against(library)
        if nvidia.cuda_of(package) != self.cuda[0]:
            return f"torch {self.version} is a CUDA {self.cuda[0]} build and never loads {package}"
        if built and version.major != built[0]:
            return f"torch {self.version} needs {title} {built[0]}"
        return nvidia.card_refuses(package, version, gpu.sm) if gpu else None

    def cannot_use(self, gpu: Gpu) -> str | None:
        """Why this build cannot run on the GPU."""
        name = f"torch {self.version}"
        if not self.cuda:
            return f"{name} is a CPU build"
        if self.cuda[0] > gpu.cuda_major:
            return f"{name} needs CUDA {self.cuda[0]}, and driver {gpu.driver} is too old for it"
        if not self.pins:  # a conda or source build may hold kernels for any card
            return None
        if self.cuda < (12, 8):
            lowest_sm = 50
        elif self.cuda < (13, 0) and (2, 8) <= _minor(self.version) <= (2, 10):
            lowest_sm = 70
        else:
            lowest_sm = 75
        if gpu.sm < lowest_sm:
            return f"{name} needs sm_{lowest_sm} or newer, and this GPU is sm_{gpu.sm}"
        if self.cuda < (12, 8) and gpu.sm >= nvidia.BLACKWELL:
            return f"{name} has no kernels past sm_90, and this GPU is sm_{gpu.sm}"
        return None


class TorchBuilds:
    """Reads torch builds from their wheels' metadata, each once."""

    def __init__(self, index: Index, base_cuda: Version | None) -> None:
        """`base_cuda` is what the base's torch says that it was built for."""
        self._index, self._base_cuda = index, base_cuda
        self._builds: dict[Version, TorchBuild | None] = {}

    def read(self, wheel: Wheel) -> TorchBuild | None:
        """The wheel's build, or None where nothing can be learnt short of a large download."""
        if wheel.version not in self._builds:
            try:
                build = _from_pins(wheel.version, self._pins(wheel, [""]))
                if wheel.is_in_base and self._base_cuda:
                    build = replace(build, cuda=_minor(self._base_cuda))
                self._builds[wheel.version] = build
            except UnreadableWheelError:
                self._builds[wheel.version] = _default_build(wheel.version)
        return self._builds[wheel.version]

    def _pins(self, wheel: Wheel, extras: Iterable[str]) -> dict[str, Version]:
        pins: dict[str, Version] = {}
        markers = {"platform_machine": self._index.platform.machine}
        requirements = wheel.installed
        if requirements is None:
            requirements = tuple(self._index.metadata(wheel).requirements)
        for requirement in requirements:
            marker, pinned = requirement.marker, _pinned(requirement)
            if not pinned:
                continue
            if marker and not any(marker.evaluate(markers | {"extra": e}) for e in extras):
                continue
            name = canonicalize_name(requirement.name)
            pins[name] = pinned
            if name == "cuda-toolkit":  # the metapackage through which cuBLAS is pinned
                local = self._index.local(name, pinned)
                toolkits = [local] if local else self._index.wheels(name)
                for toolkit in toolkits:
                    if toolkit.version == pinned:
                        pins |= self._pins(toolkit, ["", *requirement.extras])
        return pins


def _pinned(requirement: Requirement) -> Version | None:
    bounds = [s.version for s in requirement.specifier if s.operator in ("==", ">=", "~=")]
    return Version(bounds[0].removesuffix(".*")) if bounds else None


def _from_pins(version: Version, pins: dict[str, Version]) -> TorchBuild:
    libraries = {}
    for name, pinned in pins.items():
        if library := nvidia.library_of(name):
            libraries[library] = pinned
    requires = {name: pinned for name, pinned in pins.items() if nvidia.comes_with_torch(name)}
    return TorchBuild(version, _cuda_of(version, pins), libraries, requires)


def _cuda_of(version: Version, pins: dict[str, Version]) -> Minor | None:
    for name, pinned in pins.items():
        if name.startswith(("cuda-toolkit", "nvidia-cuda-runtime")):
            return _minor(pinned)
    for name in pins:
        if major := nvidia.cuda_of(name):
            return major, 0
    # Builds for Arm have held their libraries themselves, and so pin none.
    if label := re.match(r"cu(\d+)(\d)\b", version.local or ""):
        return int(label[1]), int(label[2])
    return None


def default_builds(further: Iterable[Version]) -> list[TorchBuild]:
    """The first release of each minor that the tool knows, and some of their others, in order."""
    versions = {*(Version(f"{major}.{minor}") for major, minor in _DEFAULT_BUILDS), *further}
    return list(filter(None, map(_default_build, sorted(versions))))


def _default_build(version: Version) -> TorchBuild | None:
    if version.local or _minor(version) not in _DEFAULT_BUILDS:
        return None
    cuda, cudnn, cublas = map(Version, _DEFAULT_BUILDS[_minor(version)])
    pins = {"cudnn": cudnn, "cublas": cublas}
    requires = {nvidia.package_name(library, cuda.major): v for library, v in pins.items()}
    return TorchBuild(version, _minor(cuda), pins, requires)


def _minor(version: Version) -> Minor:
    return version.major, version.minor
