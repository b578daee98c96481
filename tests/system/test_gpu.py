import pynvml
import pytest

from wheelbisect.errors import CannotRunError
from wheelbisect.system.gpu import find_gpu

CARDS = [("GPU-aaa", "Old card", (7, 0)), ("GPU-bbb", "New card", (9, 0))]


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(CARDS),
        "nvmlDeviceGetHandleByIndex": CARDS.__getitem__,
        "nvmlDeviceGetUUID": lambda card: card[0],
        "nvmlDeviceGetName": lambda card: card[1],
        "nvmlDeviceGetCudaComputeCapability": lambda card: card[2],
        "nvmlSystemGetDriverVersion": lambda: "570.1",
        "nvmlSystemGetCudaDriverVersion": lambda: 12080,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_chosen_card_comes_first():
    gpu = find_gpu(1)
    assert (gpu.name, gpu.sm, gpu.cuda_major) == ("New card", 90, 12)
    assert gpu.visible == ("GPU-bbb", "GPU-aaa")


@pytest.mark.parametrize("setting", ["1", "GPU-b", "1,-1,0"])
def test_visible_devices(monkeypatch, setting):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert find_gpu(0).visible == ("GPU-bbb",)


@pytest.mark.parametrize("setting", ["", "-1", "7"])
def test_hidden_cards(monkeypatch, setting):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    with pytest.raises(CannotRunError, match="hides every GPU"):
        find_gpu(0)


def test_card_past_the_last():
    with pytest.raises(CannotRunError, match="no cuda:2"):
        find_gpu(2)


def test_job_gets_numbers_in_the_order_of_the_bus():
    assert find_gpu(1).variables == {
        "CUDA_VISIBLE_DEVICES": "1,0",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


@pytest.mark.parametrize("code", [pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_GPU_IS_LOST])
def test_card_that_does_not_answer_blocks_no_other(monkeypatch, code):
    def handle(index):
        if index in broken:
            raise pynvml.NVMLError(code)
        return CARDS[index]

    broken = {0}
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    assert find_gpu(0).variables == {"CUDA_VISIBLE_DEVICES": "GPU-bbb"}
    broken.add(1)
    with pytest.raises(pynvml.NVMLError):
        find_gpu(0)
