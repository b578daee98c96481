"""All of `doctor`: the checks that a run makes first, and those that its plan would make."""

from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import asdict

from wheelbisect import __version__
from wheelbisect.doctor.check import Check
from wheelbisect.doctor.fit import check_fit
from wheelbisect.doctor.machine import Machine
from wheelbisect.doctor.preflight import Preflight
from wheelbisect.doctor.shadows import Copy, check_copies, check_loads, find_copies
from wheelbisect.envs.base import Base, read_base
from wheelbisect.plan.index import Index
from wheelbisect.plan.local import local_wheels
from wheelbisect.plan.platforms import this_platform
from wheelbisect.plan.settings import Settings
from wheelbisect.plan.sources import Sources
from wheelbisect.plan.torch_builds import TorchBuild, TorchBuilds


class Diagnosis(Machine):
    tool: str
    can_run: bool
    checks: list[Check]
    copies: list[Copy]


def examine(settings: Settings, first: Preflight) -> Diagnosis:
    base = read_base(settings.base) if settings.base else None
    own_torch, copies = _own_torch(settings, base), find_copies(base)
    checks = [
        *first.checks,
        *_range_checks(settings, first, own_torch),
        *check_copies(copies),
        *(check_loads(base) if base else ()),
    ]
    return Diagnosis(
        **asdict(first.describe()),
        tool=f"wheelbisect {__version__}",
        can_run=all(check.status != "error" for check in checks),
        checks=checks,
        copies=copies,
    )


def _range_checks(
    settings: Settings, first: Preflight, own_torch: TorchBuild | None
) -> Iterator[Check]:
    old_driver = any(c.subject == "driver" and c.status == "error" for c in first.checks)
    if first.gpu and settings.gpu is not None and not old_driver:
        yield from check_fit(settings, first.gpu, own_torch)


def _own_torch(settings: Settings, base: Base | None) -> TorchBuild | None:
    local = local_wheels(settings, base)  # this also refuses a folder that holds no library
    with closing(Index(Sources((), ()), this_platform(), local)) as index:
        wheel = index.in_base.get("torch")
        return TorchBuilds(index, base.torch_cuda).read(wheel) if base and wheel else None
