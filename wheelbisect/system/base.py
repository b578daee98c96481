"""The user's own venv or conda environment, which `--base` builds on. It is only ever read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelbisect import nvidia
from wheelbisect.errors import BadInputError
from wheelbisect.system.processes import ProbeError, probe


class _Listed(Struct):
    name: str
    version: str
    requires: list[str]
    info: str


class _Description(Struct):
    python: str
    prefix: str
    scripts: str
    sites: list[str]
    packages: list[_Listed]
    torch_cuda: str | None


@dataclass(frozen=True)
class Installed:
    """One package of the base environment."""

    version: Version
    requirements: tuple[Requirement, ...]
    info: Path  # its .dist-info or .egg-info


@dataclass(frozen=True, eq=False)
class Base:
    """An existing environment: its interpreter, its folders and its packages."""

    python: Path
    python_version: Version
    prefix: Path
    scripts: Path
    sites: tuple[Path, ...]
    packages: dict[str, Installed]
    torch_cuda: Version | None

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()

    def objections(self, package: str, version: Version) -> Iterator[str]:
        """The requirements of the base's packages that another release of `package` would break."""
        own = self.packages.get(package)
        if nvidia.comes_with_torch(package) or (own and own.version == version):
            return
        python = self.python_version
        markers = {"extra": "", "python_version": f"{python.major}.{python.minor}"}
        for name, installed in self.packages.items():
            for needed in installed.requirements:
                if canonicalize_name(needed.name) != package:
                    continue
                applies = not needed.marker or needed.marker.evaluate(markers)
                if applies and not needed.specifier.contains(version, prereleases=True):
                    yield f"the base's {name} requires {package}{needed.specifier}"


def read_base(given: Path, flag: str = "--base") -> Base:
    """Inspects an environment, given its folder or its interpreter."""
    python = given / "bin/python" if given.is_dir() else given
    if not python.is_file():
        raise BadInputError(
            f"{flag} {given} is no Python environment",
            "Give the folder that holds bin/python, or the interpreter itself.",
        )
    try:
        found = probe(python, ["packages"], _Description, {})
    except ProbeError as error:
        raise BadInputError(
            f"cannot read {flag} {given}: {error}", "Its Python must run, and be 3.9 or later."
        ) from None
    packages: dict[str, Installed] = {}
    for each in found.packages:
        with suppress(InvalidVersion):  # such a package is still there, but cannot be reasoned on
            installed = Installed(Version(each.version), _valid(each.requires), Path(each.info))
            packages.setdefault(canonicalize_name(each.name), installed)
    return Base(
        python=python,
        python_version=Version(found.python),
        prefix=Path(found.prefix),
        scripts=Path(found.scripts),
        sites=tuple(dict.fromkeys(Path(site).resolve() for site in found.sites)),
        packages=dict(sorted(packages.items())),
        torch_cuda=Version(found.torch_cuda) if found.torch_cuda else None,
    )


def _valid(lines: list[str]) -> tuple[Requirement, ...]:
    requirements = []
    for line in lines:
        with suppress(InvalidRequirement):
            requirements.append(Requirement(line))
    return tuple(requirements)
