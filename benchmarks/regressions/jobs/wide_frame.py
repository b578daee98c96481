import numpy as np
import pandas as pd


def bench_walk_columns(width=2500):
    block = np.arange(8.0 * width).reshape(8, width)

    def job():
        frame = pd.DataFrame(block)
        return len([frame[name] for name in frame.columns])

    return job
