"""An index on which cuDNN's JIT wheels stand for the full ones, whose name the axis keeps."""

from collections.abc import Sequence

from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.packages.index.cache import IndexCache
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.system.host import Platform


class JitIndex(Index):
    def __init__(
        self, sources: Sources, platform: Platform, local: Sequence[Wheel], cache: IndexCache
    ) -> None:
        """A base's own cuDNN is left out, so that it can supply nothing."""
        others = [wheel for wheel in local if nvidia.library_of(wheel.package) != "cudnn"]
        super().__init__(sources, platform, others, cache)

    def published(self, package: str) -> set[Version]:
        """The pin is of the full package, some of whose releases have no JIT wheel."""
        full = super()._fetch(package) if nvidia.library_of(package) == "cudnn" else []
        return super().published(package) | {wheel.version for wheel in full}

    def _fetch(self, package: str) -> list[Wheel]:
        return super()._fetch(nvidia.jit_build(package))
