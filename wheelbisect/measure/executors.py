"""Where blocks are taken. Each runs whole on one device, so devices may differ in speed."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Protocol, TypeVar

from wheelbisect.measure.gpu import Gpu
from wheelbisect.measure.orders import Block
from wheelbisect.measure.rig import Rig
from wheelbisect.progress import Progress
from wheelbisect.search.model import OutOfTimeError, Sample

Answer = TypeVar("Answer")
Keep = Callable[[Block, str, Sample], None]  # is given the device too


class Executor(Protocol):
    @property
    def width(self) -> int:
        """How many blocks it can take at once."""

    @property
    def devices(self) -> Collection[str]:
        """Those on which it can finish a block that was cut short."""

    def take(self, blocks: Sequence[Block], keep: Keep) -> None: ...

    def call(self, errand: Callable[[Rig], Answer]) -> Answer: ...

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(
        self, gpus: Sequence[Gpu | None], progress: Progress, check_budget: Callable[[], None]
    ) -> None:
        self._rigs = [Rig(gpu, progress, check_budget, len(gpus)) for gpu in gpus]
        self.width = len(gpus)
        self.devices = [rig.device for rig in self._rigs]

    def take(self, blocks: Sequence[Block], keep: Keep) -> None:
        shares: dict[Rig, list[Block]] = {rig: [] for rig in self._rigs}
        for block in sorted(blocks, key=lambda block: not block.device):
            begun = (rig for rig in shares if rig.device == block.device)
            shares[next(begun, min(shares, key=lambda rig: len(shares[rig])))].append(block)

        def work(rig: Rig) -> None:
            for block in shares[rig]:
                for sample in rig.take(block):
                    keep(block, rig.device, sample)

        if self.width == 1:
            return work(self._rigs[0])
        with ThreadPoolExecutor(self.width) as pool:
            try:
                done, _ = wait([pool.submit(work, r) for r in shares], return_when=FIRST_EXCEPTION)
                for future in done:
                    future.result()
            except OutOfTimeError:
                raise  # the others stop by themselves, after the sample in flight
            except BaseException:
                for rig in self._rigs:
                    rig.stop()
                raise
        return None

    def call(self, errand: Callable[[Rig], Answer]) -> Answer:
        return errand(self._rigs[0])

    def close(self) -> None:
        for rig in self._rigs:
            rig.close()
