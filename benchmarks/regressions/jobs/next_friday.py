# /// script
# dependencies = ["time-machine"]
# ///
import dateparser
import time_machine


def bench_parse():
    def parse():
        with time_machine.travel("2024-10-31 21:00", tick=False):
            return dateparser.parse(
                "Friday", languages=["en"], settings={"PREFER_DATES_FROM": "future"}
            )

    return parse
