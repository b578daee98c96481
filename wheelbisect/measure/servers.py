"""`--serve`: each sample starts its server once, and then the clients take turns."""

import random
from collections.abc import Sequence

from wheelbisect.measure.turns import FEWEST_TURNS
from wheelbisect.measure.workers.runner import SampleRunner
from wheelbisect.model import Case

_LEAST_SECONDS = 1.0  # of each side's timed turns


def serve(runners: Sequence[SampleRunner], case: Case, rng: random.Random) -> None:
    """A server is stopped whenever it is not its turn. The client's first run only warms it."""
    timed = [r for r in runners if r.spec.task == "time" and case.name in r.spec.primed]
    if len(timed) == 1 and len(runners) > 1:  # there is nothing to compare it with
        timed = []
    for runner in rng.sample(runners, len(runners)):
        runner.start_server(case)
        runner.run_client(case)
        if runner not in timed:
            runner.close()
    for _ in range(FEWEST_TURNS):
        going = [runner for runner in timed if runner.logs[case.name].is_going]
        if not going or _is_enough(going[0], case):
            break
        for runner in rng.sample(going, len(going)):
            runner.run_client(case)
    for runner in timed:
        runner.release()
    for runner in timed:
        runner.close()


def _is_enough(reference: SampleRunner, case: Case) -> bool:
    """The longer a server takes to start, the more turns it is worth."""
    log = reference.logs[case.name]
    seconds = sum(turn["seconds"] for turn in log.turns[1:])
    return seconds >= max(log.first["seconds"], _LEAST_SECONDS)
