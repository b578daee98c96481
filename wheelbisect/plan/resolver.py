"""Resolves requirements to exact versions with uv, whichever installer builds the environments."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from unearth import Link

from wheelbisect import nvidia
from wheelbisect.envs.uv import Uv, summarise
from wheelbisect.errors import BadInputError, CannotRunError, UninstallableError
from wheelbisect.plan.index import Index
from wheelbisect.plan.pythons import Python
from wheelbisect.plan.wheels import Wheel

Lock = dict[str, Wheel]
_NO_SOLUTION = "No solution found"


class Resolver:
    def __init__(self, uv: Uv, index: Index, requirements: Sequence[Requirement]) -> None:
        self._uv, self._index, self._requirements = uv, index, requirements

    def resolve(self, python: Python, exact: Mapping[str, Version], held: Lock) -> Lock:
        """The `exact` versions and all they need. Versions in `held` move only where they must."""
        # An exact version is required as well as overridden: an override alone installs nothing.
        pins = [f"{package}==={version}" for package, version in exact.items()]
        overrides = [pin for pin in pins if nvidia.comes_with_torch(pin.partition("=")[0])]
        with tempfile.TemporaryDirectory() as folder:
            wanted, override, output = (Path(folder, name) for name in ("in", "override", "out"))
            _write(wanted, [*pins, *map(str, self._requirements)])
            _write(override, overrides)
            # uv prefers the versions that its output file already holds.
            _write(output, (f"{package}=={wheel.version}" for package, wheel in held.items()))
            done = self._uv.run(
                *("pip", "compile", str(wanted), "--quiet", "--python", str(python.path)),
                *("--overrides", str(override), "--output-file", str(output)),
                *("--only-binary", ":all:", "--no-header", "--no-annotate"),
            )
            if done.returncode and _is_fault_of_wheels(done.stderr):
                raise UninstallableError(summarise(done.stderr))
            if done.returncode:
                raise CannotRunError(
                    f"uv could not resolve: {summarise(done.stderr)}",
                    "Check the network and the index settings.",
                )
            resolved = [Requirement(line) for line in output.read_text().splitlines() if line]
        self._index.prefetch(canonicalize_name(item.name) for item in resolved if not item.url)
        return {canonicalize_name(item.name): self._wheel(item, python) for item in resolved}

    def _wheel(self, requirement: Requirement, python: Python) -> Wheel:
        if requirement.url:
            if wheel := Wheel.from_link(Link(requirement.url)):
                return wheel
            raise BadInputError(f"{requirement} is not a wheel", "Only wheels are installed.")
        (pin,) = requirement.specifier
        releases = self._index.releases(canonicalize_name(requirement.name), python.version)
        if Version(pin.version) not in releases:
            raise UninstallableError(f"{requirement} has no wheel for Python {python.version}")
        return releases[Version(pin.version)]


def _is_fault_of_wheels(stderr: str) -> bool:
    return _NO_SOLUTION in stderr or "Failed to read" in stderr


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines))
