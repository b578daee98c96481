"""The CUDA driver, if the workload has loaded it. All frameworks share its primary contexts."""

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
    """Whether this process has really begun to use a GPU."""
    return bool(cards_in_use())


def cards_in_use() -> list[int]:
    """The visible cards on which this process has a context. Asking creates none."""
    driver = loaded()
    count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if not driver or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    cards = []
    for card in range(count.value):
        status = driver.cuDevicePrimaryCtxGetState(card, ctypes.byref(flags), ctypes.byref(active))
        if not status and active.value:
            cards.append(card)
    return cards


def synchronise() -> None:
    """Waits for this thread's context, which may be the job's own, and for every other card."""
    driver = loaded()
    if not driver:
        return
    _check(driver.cuCtxSynchronize())
    current = ctypes.c_int(-1)
    driver.cuCtxGetDevice(ctypes.byref(current))
    for card in cards_in_use():
        if card != current.value:
            _synchronise_card(driver, card)


def _synchronise_card(driver: ctypes.CDLL, card: int) -> None:
    """Waits for one card. The driver waits only for the current context, so that is switched."""
    context = ctypes.c_void_p()
    _check(driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), card))
    _check(driver.cuCtxPushCurrent_v2(context))
    status = driver.cuCtxSynchronize()
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(card)
    _check(status)


def _check(status: int) -> None:
    if status and status not in _NO_WORK:
        raise RuntimeError(f"the GPU's work ended with CUDA error {status}")
