import numpy as np
import pandas as pd
import xarray  # noqa: F401 - pandas would import it inside the set-up


def bench_totals(days=20_000):
    frame = pd.DataFrame(
        {
            "station": np.repeat(np.arange(4), days),
            "day": np.tile(np.arange(days), 4),
            "rained": np.arange(4 * days) % 3 == 0,
        }
    )
    data = frame.to_xarray().set_coords(["station", "day"]).set_index(index=["station", "day"])
    return lambda: data.groupby("station").map(lambda group: group).rained.values
