"""What the options, the base and the requirements settle before a toolchain is chosen."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.envs.base import Base
from wheelbisect.envs.uv import Uv
from wheelbisect.errors import BadInputError, UninstallableError
from wheelbisect.plan import pythons
from wheelbisect.plan.host import Host
from wheelbisect.plan.index import Index
from wheelbisect.plan.pythons import Python
from wheelbisect.plan.resolver import Lock, Resolver
from wheelbisect.plan.settings import Settings
from wheelbisect.plan.toolchain import Givens, Toolchain, ToolchainChooser
from wheelbisect.plan.torch_builds import TorchBuilds
from wheelbisect.plan.torch_choice import TorchChooser


def choose_toolchain(
    settings: Settings,
    index: Index,
    host: Host,
    base: Base | None,
    builds: TorchBuilds,
    resolver: Resolver,
) -> Toolchain:
    def attempt(python: Python, exact: Mapping[str, Version]) -> Lock:
        try:
            return resolver.resolve(python, exact, {})
        except UninstallableError:
            return {}

    uv = Uv(index.sources, settings.cache_dir)
    python = _given_python(settings, uv, host, base)
    required = {canonicalize_name(item.name) for item in settings.requirements}
    brought: list[str] = []  # by requirements such as torchvision or jax[cuda13]
    if required - {"torch", "numpy", *settings.ranges}:
        lock = attempt(python[0] if python else pythons.running_python(), {})
        brought = [package for package, wheel in lock.items() if not wheel.is_in_base]
    own_torch = builds.read(index.in_base["torch"]) if "torch" in index.in_base else None
    own_cuda = own_torch.cuda[0] if own_torch and own_torch.cuda else None
    needs_torch = "torch" in (*required, *brought) or bool(own_cuda)

    cuda = (settings.cuda, "as asked") if settings.cuda else None
    if not cuda and "torch" not in settings.ranges and settings.libraries:
        if major := own_cuda or nvidia.cuda_implied_by(index.in_base):
            cuda = major, "the base's"
        elif not needs_torch and (major := nvidia.cuda_implied_by(brought)):
            cuda = major, "the job's packages are built for it"

    torch = TorchChooser(settings, index, builds, host.gpu)
    chooser = ToolchainChooser(settings, index, uv, torch, host.gpu, Givens(python, cuda))
    return chooser.choose(
        needs_torch and "torch" not in settings.ranges,
        lambda python, torch: "torch" not in brought or bool(attempt(python, {"torch": torch})),
    )


def _given_python(
    settings: Settings, uv: Uv, host: Host, base: Base | None
) -> tuple[Python, str] | None:
    if base and base.python_version < pythons.OLDEST:
        raise BadInputError(
            f"the base's Python {base.python_version} is too old", f"Use {pythons.OLDEST} or later."
        )
    if base:
        return Python(base.python_version, base.python), "the base's"
    if host.python and settings.python and not re.fullmatch(r"3(\.\d+){1,2}", settings.python):
        raise BadInputError("with --target, --python must be a version", "For example: 3.12")
    if host.python:  # nothing is built, and uv can resolve for another version
        python = Python(Version(settings.python or str(host.python)), Path(sys.executable))
        return python, "as asked" if settings.python else "the target's"
    if settings.python:
        return pythons.requested_python(uv, settings.python), "as asked"
    return None
