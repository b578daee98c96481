"""What the file system tells about the machine: a container, WSL2, the cards on its bus."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

NVML = "libnvidia-ml.so.1"
WSL_FOLDER = "/usr/lib/wsl/lib"
# Where WSL2, and some container platforms, mount the host's driver.
_DRIVER_FOLDERS = (WSL_FOLDER, "/usr/local/nvidia/lib64")
_CONTAINER_FILES = (".dockerenv", "run/.containerenv", ".singularity.d")
_NVIDIA_VENDOR = "0x10de"


@dataclass(frozen=True)
class Surroundings:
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
        """Only where the bus can be seen, which it cannot in some sandboxes."""
        devices = self.root.glob("sys/bus/pci/devices/*/vendor")
        vendors = {self._text(str(file.relative_to(self.root))).strip() for file in devices}
        return bool(vendors) and _NVIDIA_VENDOR not in vendors

    @property
    def mounted_driver(self) -> str | None:
        return next((f for f in _DRIVER_FOLDERS if (self.root / f[1:] / NVML).exists()), None)

    @property
    def preloaded(self) -> dict[str, str]:
        """Each file that every process loads, and the setting that names it."""
        settings = {
            "LD_PRELOAD": os.environ.get("LD_PRELOAD", ""),
            "/etc/ld.so.preload": re.sub("#.*", "", self._text("etc/ld.so.preload")),
        }
        return {f: name for name, text in settings.items() for f in re.findall(r"[^:\s]+", text)}

    @property
    def cpu(self) -> str | None:
        found = re.search(r"(?m)^model name\s*: (.*)", self._text("proc/cpuinfo"))
        return found[1] if found else None

    def _text(self, name: str) -> str:
        with suppress(OSError):
            return (self.root / name).read_text(errors="replace")
        return ""
