"""The ways to install the pins. torch requires its own cuDNN, so a plain one often cannot be."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from packaging.requirements import Requirement

from wheelbisect import nvidia
from wheelbisect.errors import CannotRunError
from wheelbisect.model import with_version
from wheelbisect.packages.plan import Plan
from wheelbisect.packages.torch_builds import TorchBuild
from wheelbisect.result import Install, Result

_SKIP_CHECK = "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK=1"


def make_installs(result: Result, plan: Plan) -> list[Install]:
    pins = {Requirement(pin).name: pin for pin in (*result.pins, *result.holds)}
    builds = list(_measured_builds(result, plan))
    required = {name for build in builds for name in build.requires}
    held = [name for name in pins if name in required and name in result.axes]
    if not held:
        return _plain(list(pins.values()), "") if pins else []
    others = [pin for name, pin in pins.items() if name not in (*held, "torch")]
    wanted = [pins[name] for name in held]
    for build in builds:
        if _fits(build, wanted):
            return _plain([_exact(build), *wanted, *others], f"{_requires(build, held)}.")
    installs = _forced(builds[0], wanted, others)
    if "torch" not in result.axes and (other := _other_torch(plan, wanted)):
        why = f"{_requires(other, held)}. That torch was not measured here."
        installs += _plain([_exact(other), *wanted, *others], why, form="torch")
    return installs


def skip_version_check(installs: Sequence[Install], result: Result, plan: Plan) -> None:
    """Adds the variable that torch needs, to the installs that force an older cuDNN on it."""
    build = next(_measured_builds(result, plan), None)
    if not build or not _needs_skip(result, build):
        return
    for install in installs:
        if install.form in ("uv", "pip", "uv-project"):
            install.remark += " The variable lets torch load a cuDNN older than its own."
            install.commands.append(f"export {_SKIP_CHECK}")


def make_holds(result: Result, plan: Plan) -> list[str]:
    """Pins of the dependencies, if the pins admit a release that crashed with other ones.

    They are those that the newest admitted release ran with.
    """
    pins = list(map(Requirement, result.pins))

    def is_admitted(versions: Mapping[str, str]) -> bool:
        return all(pin.specifier.contains(versions[pin.name], True) for pin in pins)

    good = (c for c in result.cells if c.standing in ("baseline", "good") and c.status == "ok")
    cells = [tuple(c.versions.items()) for c in good if is_admitted(c.versions)]
    if not pins or not plan.fallbacks.keys() & {*cells}:
        return []
    with suppress(CannotRunError):  # a lost index must not cost the result
        return [f"{name}=={version}" for name, version in plan.unlike_today(cells[-1]).items()]
    return []


def _measured_builds(result: Result, plan: Plan) -> Iterator[TorchBuild]:
    """The torch releases that ran inside the pins, the newest first."""
    baseline = tuple(result.baseline.items())
    cells = [baseline]
    if torch := result.bounds.get("torch"):
        versions = reversed([*torch.partly_measured, *torch.measured])
        cells = [with_version(baseline, "torch", version) for version in versions]
    return filter(None, map(plan.torch_build, cells))


def _other_torch(plan: Plan, wanted: Sequence[str]) -> TorchBuild | None:
    with suppress(CannotRunError):  # a lost index must not cost the result
        return next((build for build in plan.torch_releases() if _fits(build, wanted)), None)
    return None


def _fits(build: TorchBuild, wanted: Sequence[str]) -> bool:
    """Whether this torch itself requires a version that each pin admits.

    One that does not require the package at all would load another one, with no error.
    """
    return all(
        pin.name in build.requires and pin.specifier.contains(build.requires[pin.name], True)
        for pin in map(Requirement, wanted)
    )


def _needs_skip(result: Result, build: TorchBuild) -> bool:
    return any(
        nvidia.library_of(package) == "cudnn" and build.is_too_old("cudnn", bounds.oldest)
        for package, bounds in result.bounds.items()
    )


def _exact(build: TorchBuild) -> str:
    return f"torch=={build.version}"


def _requires(build: TorchBuild, packages: Sequence[str]) -> str:
    own = " and ".join(f"{package} {build.requires[package]}" for package in packages)
    return f"torch {build.version} itself requires {own}, which the pin admits"


def _plain(requirements: list[str], why: str, form: str = "requirement") -> list[Install]:
    names = [Requirement(requirement).name for requirement in requirements]
    title = "With another torch." if form == "torch" else "As a plain requirement."
    return [
        Install(form, f"{title} {why}".strip(), [_command("pip install", requirements)]),
        Install(
            "constraints",
            "The same as constraints.",
            [_command("pip install -c constraints.txt", names)],
            "constraints.txt",
            requirements,
        ),
    ]


def _forced(build: TorchBuild, wanted: Sequence[str], others: Sequence[str]) -> list[Install]:
    names = [pin.name for pin in map(Requirement, wanted) if pin.name in build.requires]
    own = " and ".join(f"{name} {build.requires[name]}" for name in names)
    # An override drops torch's own marker, and these wheels are not made for every system.
    overrides = json.dumps([f"{pin}; sys_platform == 'linux'" for pin in wanted])
    first = [_exact(build), *others]
    return [
        Install(
            "uv",
            f"With uv. torch {build.version} requires {own}, so a plain requirement or constraint"
            " cannot be installed beside it.",
            [_command("uv pip install", first)],
            "pyproject.toml",
            ["[tool.uv]", f"override-dependencies = {overrides}"],
        ),
        Install(
            "pip",
            "With pip, in two steps. Repeat the second after any install that involves torch.",
            [_command("pip install", first), _command("pip install --no-deps", wanted)],
        ),
    ]


def _command(start: str, words: Sequence[str]) -> str:
    return f"{start} {shlex.join(words)}"
