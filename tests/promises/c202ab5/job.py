import os
import time

import slug

with open("started", "a") as started:
    started.write(".")
if os.path.exists("stall") and os.path.getsize("started") == 4:
    os.rename("stall", "stalled")
    time.sleep(1000)


def bench_work(size=1):
    return slug.work
