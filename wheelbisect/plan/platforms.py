"""The kind of machine that wheels must fit: this one, or the host that `fetch --target` names."""

import platform
import re
from dataclasses import dataclass
from functools import cache

from packaging import tags

# The glibc minors that uv's --python-platform knows.
_UV_GLIBC = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class Platform:
    machine: str
    tags: tuple[str, ...]  # the best first

    @property
    def uv_name(self) -> str:
        found = (re.match(r"manylinux_2_(\d+)_", tag) for tag in self.tags)
        glibc = max((int(match[1]) for match in found if match), default=0)
        known = max((minor for minor in _UV_GLIBC if minor <= glibc), default=0)
        return f"{self.machine}-{f'manylinux_2_{known}' if known else 'unknown-linux-musl'}"


@cache
def this_platform() -> Platform:
    return Platform(platform.machine(), tuple(tags.platform_tags()))
