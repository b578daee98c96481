"""The executor for a cluster: one job for each block."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from wheelbisect.cluster.node import run_errand, take_block
from wheelbisect.cluster.queue import Queue
from wheelbisect.measure.executors import Answer, Keep
from wheelbisect.measure.gpu import Gpu
from wheelbisect.measure.orders import Block
from wheelbisect.measure.rig import Rig
from wheelbisect.plan.placement import Slurm
from wheelbisect.progress import Progress
from wheelbisect.runs.journal import JOBS, Run, left_block


class SlurmExecutor:
    devices = ()  # no job can be sure of the GPU that an earlier one had

    def __init__(
        self, slurm: Slurm, gpu: Gpu | None, run: Run, progress: Progress, check: Callable[[], None]
    ) -> None:
        self._gpu, self._folder, self._check = gpu, run.folder, check
        self._queue = Queue(slurm, run.folder / JOBS, f"wheelbisect-{run.folder.name}", progress)
        self.width = slurm.jobs
        if (run.folder / JOBS).exists():  # a kill leaves its jobs running
            self._queue.cancel()
            run.reload()

    def take(self, blocks: Sequence[Block], keep: Keep) -> None:
        self._check()
        works = [partial(take_block, block, self._gpu, self._folder) for block in blocks]
        with closing(self._queue.run(works, self._check)) as answers:
            for number, (device, samples) in answers:
                for sample in samples:
                    keep(blocks[number], device, sample)
                left_block(self._folder, blocks[number].number).unlink(missing_ok=True)

    def call(self, errand: Callable[[Rig], Answer]) -> Answer:
        self._check()
        ((_, answer),) = self._queue.run([partial(run_errand, errand, self._gpu)], self._check)
        return answer

    def close(self) -> None:
        """No job outlasts the call that submitted it."""
