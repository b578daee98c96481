"""This machine: a container or WSL2, the wheels that fit it, and what it can spare."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging import tags

NVML = "libnvidia-ml.so.1"
WSL_FOLDER = "/usr/lib/wsl/lib"
# Where WSL2, and some container platforms, mount the host's driver.
_DRIVER_FOLDERS = (WSL_FOLDER, "/usr/local/nvidia/lib64")
_CONTAINER_FILES = (".dockerenv", "run/.containerenv", ".singularity.d")
_NVIDIA_VENDOR = "0x10de"
_CARD_FILES = ("proc/driver/nvidia/gpus", "etc/nv_tegra_release")  # a Jetson's is on no bus

_MOST_AT_ONCE = 16
_CGROUP = Path("/sys/fs/cgroup")

# The glibc minors that uv's --python-platform knows.
_UV_GLIBC = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class HostSystem:
    """What the files under `root` say of this machine."""

    root: Path = Path("/")

    @property
    def is_wsl(self) -> bool:
        return "microsoft" in self._text("proc/sys/kernel/osrelease").lower()

    @property
    def is_container(self) -> bool:
        marked = any((self.root / name).exists() for name in _CONTAINER_FILES)
        return marked or "KUBERNETES_SERVICE_HOST" in os.environ

    @property
    def has_device_files(self) -> bool:
        return (self.root / "dev/nvidiactl").exists()

    @property
    def lacks_card(self) -> bool:
        """Whether the PCI bus has no NVIDIA card. False in a sandbox that hides the bus."""
        vendors = self._vendors()
        return bool(vendors) and _NVIDIA_VENDOR not in vendors

    @property
    def shows_card(self) -> bool:
        """Whether there is any sign of an NVIDIA card, usable or not."""
        if _NVIDIA_VENDOR in self._vendors() or self.has_device_files or self.mounted_driver:
            return True
        return any((self.root / name).exists() for name in _CARD_FILES)

    @property
    def mounted_driver(self) -> str | None:
        for folder in _DRIVER_FOLDERS:
            if (self.root / folder.lstrip("/") / NVML).exists():
                return folder
        return None

    @property
    def preloaded(self) -> dict[str, str]:
        """Each file that every process loads, and the setting that names it."""
        settings = {
            "LD_PRELOAD": os.environ.get("LD_PRELOAD", ""),
            "/etc/ld.so.preload": re.sub("#.*", "", self._text("etc/ld.so.preload")),
        }
        preloaded = {}
        for setting, text in settings.items():
            for file in re.findall(r"[^:\s]+", text):
                preloaded[file] = setting
        return preloaded

    @property
    def cpu(self) -> str | None:
        found = re.search(r"(?m)^model name\s*: (.*)", self._text("proc/cpuinfo"))
        return found[1] if found else None

    def _vendors(self) -> set[str]:
        devices = self.root.glob("sys/bus/pci/devices/*/vendor")
        return {self._text(str(file.relative_to(self.root))).strip() for file in devices}

    def _text(self, name: str) -> str:
        with suppress(OSError):
            return (self.root / name).read_text(errors="replace")
        return ""


def parallel_width() -> int:
    """How many builds or imports may run side by side."""
    return min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE)


def available_memory() -> int:
    found = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
    limits = [int(found[1]) * 1024 if found else 0]
    with suppress(OSError):
        own = _CGROUP / Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip("/\n")
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no limit reads "max"
                limits.append(int((group / "memory.max").read_text()))
    return min(limits)


@dataclass(frozen=True)
class Platform:
    """This machine's architecture, and the wheel tags that fit it."""

    machine: str
    tags: tuple[str, ...]  # the best first

    @property
    def uv_name(self) -> str:
        found = (re.match(r"manylinux_2_(\d+)_", tag) for tag in self.tags)
        glibc = max((int(match[1]) for match in found if match), default=0)
        known = max((minor for minor in _UV_GLIBC if minor <= glibc), default=0)
        if known:
            return f"{self.machine}-manylinux_2_{known}"
        return f"{self.machine}-unknown-linux-musl"


@cache
def this_platform() -> Platform:
    return Platform(platform.machine(), tuple(tags.platform_tags()))
