import pytest

from wheelbisect.measure.workers.outcomes import ended, excused


@pytest.mark.parametrize(
    "text",
    [
        "Unable to load any of {libcudnn_ops.so.9.1.0, libcudnn_ops.so.9}\nInvalid handle.",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "RuntimeError: operator torchvision::nms does not exist",
        "Detected that PyTorch and torchvision were compiled with different CUDA major versions.",
    ],
)
def test_build_that_does_not_fit_is_no_fault_of_the_release(text):
    assert excused(ended(-6, text), text, "").status == "unsupported"


@pytest.mark.parametrize(
    "text",
    [
        "cupy.cuda.driver.CUDADriverError: CUDA_ERROR_OUT_OF_MEMORY",
        "cudaErrorMemoryAllocation",
        "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes",
        "Failed to allocate memory for requested buffer of size 9",
        "ResourceExhaustedError: OOM when allocating tensor",
        "terminate called after throwing an instance of 'std::bad_alloc'",
        "memory allocation of 1024 bytes failed",
    ],
)
def test_out_of_memory_in_any_words(text):
    assert ended(1, text).status == "out-of-memory"


def test_crash_is_given_by_its_exception_and_not_by_its_last_paragraph():
    text = (
        'Traceback (most recent call last):\n  File "a.py", line 1\n    load()\n'
        "_pickle.UnpicklingError: Weights only load\nfailed.\n\nCheck the documentation.\n"
    )
    assert ended(1, text).detail.endswith("1: _pickle.UnpicklingError: Weights only load failed.")
    assert ended(1, "ValueError: caught\n\nno such model").detail.endswith("1: no such model")


OWN = '  File "/work/payroll.py", line 2, in pay\n    send()\n'
PACKAGE = '  File "/env/lib/site-packages/slug/net.py", line 7, in send\n    raise error\n'
WORKER = '  File "/env/lib/site-packages/wheelbisect/worker/cases.py", line 1, in _serve\n'


@pytest.mark.parametrize(
    ("trace", "error"),
    [
        (f"{OWN}{PACKAGE}KeyError: 'Jane'", "KeyError in send (slug/net.py, line 7)"),
        (f"{PACKAGE}{OWN}slug.Refused: Jane", "slug.Refused in send (slug/net.py, line 7)"),
        (f"{PACKAGE}{OWN}payroll.JaneError", "an exception in send (slug/net.py, line 7)"),
        (f"{WORKER}{OWN}JaneError: no", "an exception"),
        (f"{OWN}ValueError: for\nJane: no\n{PACKAGE}", "ValueError"),
    ],
)
def test_error_names_only_a_public_type_and_a_packages_frame(trace, error):
    text = f"Traceback (most recent call last):\n{trace}\n"
    assert excused(ended(1, text), text, "").error == error
