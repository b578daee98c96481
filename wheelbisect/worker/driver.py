"""The CUDA driver, if the workload has loaded it. All frameworks share its primary context."""

from __future__ import annotations

import ctypes
import os

_NOT_STARTED = 3
# Not initialised, shut down, no device, and no context: there is nothing to wait for.
_NO_WORK = (_NOT_STARTED, 4, 100, 201)
_found: list[ctypes.CDLL] = []


def loaded() -> ctypes.CDLL | None:
    if not _found:
        try:
            _found.append(ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD | os.RTLD_LAZY))
        except OSError:
            return None
    return _found[0]


def is_started() -> bool:
    driver = loaded()
    return bool(driver and driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != _NOT_STARTED)


def has_context() -> bool:
    """Whether this process has really begun to use the first visible GPU."""
    flags, active = ctypes.c_uint(), ctypes.c_int()
    if driver := loaded():
        driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


def synchronise() -> None:
    driver = loaded()
    if driver and (status := driver.cuCtxSynchronize()) and status not in _NO_WORK:
        raise RuntimeError(f"the GPU's work ended with CUDA error {status}")
