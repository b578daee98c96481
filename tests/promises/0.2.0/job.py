import os
import time

import slug

with open("started", "a") as started:
    print(end=".", file=started, flush=True)
    place = started.tell()
if os.path.exists("stall") and place == 4:
    os.rename("stall", "stalled")
    time.sleep(1000)


def bench_work(size=1):
    return slug.work
