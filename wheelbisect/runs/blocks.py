"""Which recorded samples answer a request. Each block is handed out once, and only as a whole."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from wheelbisect.search.model import Cell, Sample


class Slot(msgspec.Struct, frozen=True):
    """One request for a sample."""

    block: int
    cell: Cell
    environment: str
    cases: tuple[str, ...]
    cold: bool
    cpu_reference: bool = False
    independent: bool = True
    size: int = 0  # of its block; the first journals do not say


class Entry(msgspec.Struct):
    slot: Slot
    sample: Sample
    device: str = ""


@dataclass
class RecordedBlock:
    number: int
    slots: dict[Cell, Slot]
    samples: dict[Cell, Sample] = field(default_factory=dict)
    device: str = ""

    @property
    def missing(self) -> list[Slot]:
        return [slot for cell, slot in self.slots.items() if cell not in self.samples]


class Unclaimed:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._blocks: dict[tuple[bool, int], dict[Cell, Entry]] = defaultdict(dict)
        for entry in entries:
            self._blocks[entry.slot.cpu_reference, entry.slot.block][entry.slot.cell] = entry
        self._last = self._last_recorded = max((number for _, number in self._blocks), default=0)

    def __len__(self) -> int:
        return sum(map(len, self._blocks.values()))

    def claim(self, slots: Sequence[Slot], devices: Collection[str]) -> RecordedBlock:
        """The oldest that fits, or a new one. One that was cut short needs its device back."""
        wanted = {slot.cell: slot for slot in slots}
        for key, entries in self._blocks.items():
            device = next((entry.device for entry in entries.values() if entry.device), "")
            can_go_on = not device or device in devices
            if self._fits(entries, wanted) and (len(entries) == len(wanted) or can_go_on):
                del self._blocks[key]
                samples = {cell: entry.sample for cell, entry in entries.items()}
                return RecordedBlock(key[1], _numbered(slots, key[1]), samples, device)
        self._last += 1
        return RecordedBlock(self._last, _numbered(slots, self._last))

    def _fits(self, entries: dict[Cell, Entry], wanted: dict[Cell, Slot]) -> bool:
        for cell, entry in entries.items():
            old, new = entry.slot, wanted.get(cell)
            size = old.size or (len(wanted) if old.block == self._last_recorded else len(entries))
            if not new or size != len(wanted) or new.independent > old.independent:
                return False
            if replace(old, block=new.block, size=new.size, independent=new.independent) != new:
                return False
        return True


def _numbered(slots: Sequence[Slot], number: int) -> dict[Cell, Slot]:
    return {slot.cell: replace(slot, block=number, size=len(slots)) for slot in slots}
