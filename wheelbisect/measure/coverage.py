"""Tells a whole process that ended early, with status 0, from one that did its work faster."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

# Another way to do the work takes more than this share of the usual way's time. A message does not.
_SHARE_OF_A_DETOUR = 0.01


@dataclass
class Coverage:
    """The lines of the job's own Python code that ran, by `file:line`."""

    seconds: dict[str, float] = field(default_factory=dict)
    raised: set[str] = field(default_factory=set)
    exit: str = ""  # where SystemExit was raised, or the process ended abruptly
    was_cut_off: bool = False

    @classmethod
    def read(cls, file: Path, wall: float, was_cut_off: bool) -> "Coverage":
        found = cls(was_cut_off=was_cut_off)
        spent = {}
        lines = file.read_bytes().splitlines() if file.exists() else []
        for text in lines:
            with suppress(msgspec.DecodeError):
                kind, place, seconds = msgspec.json.decode(text, type=tuple[str, str, float])
                place = Path(place).name  # each cell may see the job in a folder of its own
                if kind == "spent":
                    spent[place] = seconds
                elif kind == "raised":
                    found.raised.add(place)
                elif kind == "exited":
                    found.exit = found.exit or place
                else:
                    found.seconds[place] = 0
        if found.seconds and not spent:  # it ended abruptly, before it could write the times
            last = list(found.seconds)[-1]
            spent = {last: wall}
            found.exit = "" if was_cut_off else last
        found.seconds = {place: spent.get(place, 0) for place in found.seconds}
        return found

    def left_out(self, usual: "Coverage") -> str:
        """What shows that it did not do the work of `usual`, or empty if nothing does."""
        if self.was_cut_off:  # tracing slowed it
            return ""
        if self.exit and self.exit != usual.exit and usual.seconds and not usual.was_cut_off:
            return f"it exited with status 0 at {self.exit}, where another release goes on"
        missed = {place: took for place, took in usual.seconds.items() if place not in self.seconds}
        instead = sum(took for place, took in self.seconds.items() if place not in usual.seconds)
        saved = sum(usual.seconds.values()) - sum(self.seconds.values())
        is_fallback = bool(usual.raised - self.raised)  # which is the slow release's own fault
        least_missed = max(saved / 2, instead / _SHARE_OF_A_DETOUR, 0)
        if is_fallback or sum(missed.values()) <= least_missed:
            return ""
        place = max(missed, key=missed.__getitem__)
        return f"it never reached {place}, where another release does the job's work"
