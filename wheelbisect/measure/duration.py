"""Roughly how long a grid takes, by what its parts took on an H200. Nothing is decided by it."""

import os

from wheelbisect.calls import Attention
from wheelbisect.config.settings import Config

_START_SECONDS = 20
_CASE_SECONDS, _CASE_SECONDS_A_CELL = 4, 0.2
_CARD_SECONDS_A_CALL = 0.012  # in each cell, to check it, time it, and perhaps confirm it
_CORE_SECONDS_A_CALL, _CORE_SECONDS_AN_ATTENTION = 0.03, 0.2  # to build its plan


def guess_seconds(config: Config, cells: int) -> float | None:
    """None for the user's own code, of which nothing is known before it has run."""
    is_known = all(case.calls or case.workload.is_built_in for case in config.cases)
    if not (config.gpus and is_known) or config.contents.states:
        return None
    seconds, cores = float(_START_SECONDS), len(os.sched_getaffinity(0))
    for case in config.cases:
        if not case.calls:
            seconds += _CASE_SECONDS + _CASE_SECONDS_A_CELL * cells
        for call in case.calls.values():
            plan = (
                _CORE_SECONDS_AN_ATTENTION if isinstance(call, Attention) else _CORE_SECONDS_A_CALL
            )
            seconds += cells * (_CARD_SECONDS_A_CALL / len(config.gpus) + plan / cores)
    return round(seconds)
