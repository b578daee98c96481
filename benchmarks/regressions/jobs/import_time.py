import whenever  # noqa: F401 - this is what is timed


def bench_nothing():
    return lambda: 1
