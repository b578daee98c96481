"""The run's time limit."""

import math
import time

from wheelbisect.search.model import OutOfTimeError

_SEARCH_SHARE = 0.9  # the rest is kept for explaining the result


class Budget:
    def __init__(self, started: float, seconds: float | None) -> None:
        self._started, self._seconds = started, seconds or math.inf
        self._share = _SEARCH_SHARE

    def check(self) -> None:
        if time.monotonic() > self._started + self._share * self._seconds:
            raise OutOfTimeError

    def release_reserve(self) -> None:
        self._share = 1
