"""The executor for this machine's GPUs, or its CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from wheelbisect.measure.device import Device
from wheelbisect.measure.executors import Answer, Keep
from wheelbisect.measure.specs import RoundSpec
from wheelbisect.model import OutOfTimeError
from wheelbisect.progress import Progress
from wheelbisect.system.gpu import Gpu


class LocalExecutor:
    def __init__(
        self, gpus: Sequence[Gpu | None], progress: Progress, check_budget: Callable[[], None]
    ) -> None:
        self._devices = [Device(gpu, progress, check_budget, len(gpus)) for gpu in gpus]
        self.width = len(gpus)

    def take(self, rounds: Sequence[RoundSpec], keep: Keep) -> None:
        shares = {device: rounds[at :: self.width] for at, device in enumerate(self._devices)}

        def work(device: Device) -> None:
            for round in shares[device]:
                keep(round, device.key, device.take(round))

        if self.width == 1:
            work(self._devices[0])
            return
        with ThreadPoolExecutor(self.width) as pool:
            try:
                futures = [pool.submit(work, device) for device in shares]
                done, _ = wait(futures, return_when=FIRST_EXCEPTION)
                for future in done:
                    future.result()
            except OutOfTimeError:
                raise  # the others stop by themselves
            except BaseException:
                for device in self._devices:
                    device.stop()
                raise

    def call(self, task: Callable[[Device], Answer]) -> Answer:
        return task(self._devices[0])

    def close(self) -> None:
        for device in self._devices:
            device.close()
