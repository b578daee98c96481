"""Each reason for having no GPU: NVML's answer is faked, and a folder stands for the root."""

import sys
from types import SimpleNamespace

import pynvml
import pytest

from wheelbisect.cli import app
from wheelbisect.errors import CannotRunError
from wheelbisect.system.gpu import require_gpu
from wheelbisect.system.host import HostSystem

NO_LIBRARY, NO_MODULE = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED
CARD = {"sys/bus/pci/devices/0000:01:00.0/vendor": "0x10de\n"}
OTHER_CARD = {"sys/bus/pci/devices/0000:01:00.0/vendor": "0x8086\n"}
DOCKER = {".dockerenv": ""}
WSL = {"proc/sys/kernel/osrelease": "5.15.153.1-microsoft-standard-WSL2\n", **OTHER_CARD}
WSL_DRIVER = {"usr/lib/wsl/lib/libnvidia-ml.so.1": ""}


@pytest.mark.parametrize(
    ("answer", "files", "cause", "step"),
    [
        (NO_LIBRARY, CARD, "no NVIDIA driver was found", "Install"),
        (NO_LIBRARY, OTHER_CARD, "has no NVIDIA card", "one that has"),
        (NO_LIBRARY, OTHER_CARD | DOCKER, "has no NVIDIA card", "one that has"),
        (NO_MODULE, CARD, "kernel module is not loaded", "modprobe"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, CARD, "different versions", "reboot"),
        (pynvml.NVML_ERROR_NO_PERMISSION, CARD, "may not open", "/dev/nvidia"),
        (pynvml.NVML_ERROR_GPU_IS_LOST, CARD, "GPU is lost", "nvidia-smi"),
        (NO_LIBRARY, CARD | DOCKER, "container was started without", "--gpus all"),
        (NO_MODULE, {"run/.containerenv": ""}, "container was started without", "--gpus all"),
        (NO_LIBRARY, WSL | DOCKER, "container was started without", "--gpus all"),
        (NO_LIBRARY, DOCKER | {"dev/nvidiactl": ""}, "has the GPU, but not", "compute,utility"),
        (NO_LIBRARY, WSL, "Windows has lent it no", "on Windows"),
        (NO_LIBRARY, WSL | WSL_DRIVER, "not on the loader path", "PATH=/usr/lib/wsl/lib"),
        (NO_MODULE, WSL | WSL_DRIVER, "a Linux driver's", "Remove the Linux driver"),
    ],
)
def test_true_cause_and_next_step(monkeypatch, tmp_path, answer, files, cause, step):
    def start():
        raise pynvml.NVMLError(answer)

    monkeypatch.setattr(pynvml, "nvmlInit", start)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(CannotRunError, match=cause) as raised:
        require_gpu(0, HostSystem(tmp_path))
    assert step in raised.value.tip


def test_native_windows(monkeypatch, capsys):
    windows = {**vars(sys), "platform": "win32", "argv": ["wheelbisect", "doctor"]}
    monkeypatch.setattr(app, "sys", SimpleNamespace(**windows))
    monkeypatch.setattr(app, "signal", SimpleNamespace())  # Windows has no SIGHUP
    with pytest.raises(SystemExit) as raised:
        app.main()
    assert raised.value.code == 4
    assert "use WSL2" in capsys.readouterr().err
