"""Resolves requirements to exact versions with uv, whichever installer builds the environments."""

import re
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
from wheelbisect.plan.platforms import this_platform
from wheelbisect.plan.pythons import Python
from wheelbisect.plan.settings import Settings
from wheelbisect.plan.wheels import Wheel

Lock = dict[str, Wheel]
_NO_SOLUTION = "No solution found"
_NO_WHEEL = re.compile(r"([\w.-]+)===?\S+ has no (?:usable )?wheels")


class Resolver:
    def __init__(self, uv: Uv, index: Index, settings: Settings) -> None:
        self._uv, self._index, self._requirements = uv, index, settings.requirements
        self._varied = {
            nvidia.package_name(k, c) for k in settings.libraries for c in nvidia.CUDA_MAJORS
        }

    def resolve(self, python: Python, exact: Mapping[str, Version], held: Lock) -> Lock:
        """The `exact` versions and all they need. Versions in `held` move only where they must."""
        base = self._index.in_base
        # Naming the base's stubs by URL keeps uv from asking any index about its packages.
        kept = [
            f"{package} @ {wheel.url}" for package, wheel in base.items() if package not in exact
        ]
        try:
            lock = self._compile(python, exact, held, kept)
        except UninstallableError:
            if not kept:
                raise
            lock = self._compile(python, exact, base | held, [])
        if "torch" in lock and not lock["torch"].is_in_base:  # it brings its own libraries
            base = {name: w for name, w in base.items() if not nvidia.comes_with_torch(name)}
        return base | lock

    def _compile(
        self, python: Python, exact: Mapping[str, Version], held: Lock, constraints: Sequence[str]
    ) -> Lock:
        """uv looks for a release only in the first index that has it, even if just for another
        Python. The wheel that pip would take is then named by URL, which is slower to resolve."""
        direct = {p: wheel for p, v in exact.items() if (wheel := self._index.local(p, v))}
        while True:
            pins = {
                p: f"{p} @ {direct[p].url}" if p in direct else f"{p}==={v}"
                for p, v in exact.items()
            }
            try:
                return self._run_uv(python, pins, held, constraints) | direct
            except UninstallableError as error:
                hidden = {
                    package: wheel
                    for package in (exact.keys() - direct.keys()) & {*_NO_WHEEL.findall(str(error))}
                    if (wheel := self._index.releases(package, python.version).get(exact[package]))
                }
                if not hidden:
                    raise
                direct |= hidden

    def _run_uv(
        self, python: Python, pins: Mapping[str, str], held: Lock, constraints: Sequence[str]
    ) -> Lock:
        with tempfile.TemporaryDirectory() as folder:
            # An override alone installs nothing, so an exact version is required as well.
            wanted = _write(Path(folder, "in"), [*pins.values(), *map(str, self._requirements)])
            overrides = [pin for package, pin in pins.items() if nvidia.comes_with_torch(package)]
            overrides += self._varied - {*pins}  # a wheelhouse need not hold torch's own choice
            # uv prefers the versions that its output file already holds.
            output = _write(Path(folder, "out"), (f"{p}=={w.version}" for p, w in held.items()))
            done = self._uv.run(
                *("pip", "compile", wanted, "--quiet", "--output-file", output),
                *("--overrides", _write(Path(folder, "overrides"), overrides)),
                *("--constraints", _write(Path(folder, "constraints"), constraints)),
                *("--only-binary", ":all:", "--no-header", "--no-annotate"),
                *self._target(python),
                stubs={Link(w.url).file_path.parent for w in self._index.in_base.values()},
            )
            if done.returncode and _is_fault_of_wheels(done.stderr):
                raise UninstallableError(summarise(done.stderr))
            if done.returncode:
                raise CannotRunError(
                    f"uv could not resolve: {summarise(done.stderr)}",
                    "Check the network and the index settings.",
                )
            resolved = list(map(Requirement, filter(None, Path(output).read_text().splitlines())))
        self._index.prefetch(canonicalize_name(item.name) for item in resolved if not item.url)
        return {canonicalize_name(item.name): self._wheel(item, python) for item in resolved}

    def _target(self, python: Python) -> list[str]:
        platform = self._index.platform
        other = ["--python-platform", platform.uv_name] if platform != this_platform() else []
        return [
            "--python",
            str(python.path),
            "--python-version",
            python.version.base_version,
            *other,
        ]

    def _wheel(self, requirement: Requirement, python: Python) -> Wheel:
        if requirement.url:
            if wheel := Wheel.from_link(Link(requirement.url)):
                return self._index.local(wheel.package, wheel.version) or wheel
            raise BadInputError(f"{requirement} is not a wheel", "Only wheels are installed.")
        (pin,) = requirement.specifier
        releases = self._index.releases(canonicalize_name(requirement.name), python.version)
        if Version(pin.version) not in releases:
            raise UninstallableError(f"{requirement} has no wheel for Python {python.version}")
        return releases[Version(pin.version)]


def _is_fault_of_wheels(stderr: str) -> bool:
    return _NO_SOLUTION in stderr or "Failed to read" in stderr or "conflicting URLs" in stderr


def _write(path: Path, lines: Iterable[str]) -> str:
    path.write_text("".join(f"{line}\n" for line in lines))
    return str(path)
