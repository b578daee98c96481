"""Times each of a recording's calls in the job's own environment, to see what they cover."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from .replayer import Replayer


def main() -> None:
    """Reads orders from one file, and writes their outcomes to another as they come."""
    orders, outcomes = map(Path, sys.argv[1:])
    replayer = Replayer(on_gpu=True)
    replayer.start_tracing()
    with outcomes.open("w", buffering=1) as file:
        for order in json.loads(orders.read_text()):
            print(json.dumps(replayer.time(order)), file=file)
