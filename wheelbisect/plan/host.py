"""The machine that a plan is for."""

from dataclasses import dataclass, field

from packaging.version import Version

from wheelbisect.measure.gpu import Gpu
from wheelbisect.plan.platforms import Platform, this_platform


@dataclass(frozen=True)
class Host:
    gpu: Gpu | None = None
    platform: Platform = field(default_factory=this_platform)
    python: Version | None = None  # set for another machine, where no other Python can be had
