import os
import time

import slug

with open("started", "a") as started:
    started.write(".")
if os.path.exists("stall") and os.path.getsize("started") == 4:
    os.rename("stall", "stalled")
    time.sleep(1000)
print("rate", 100 - 90 * slug.MINOR)
