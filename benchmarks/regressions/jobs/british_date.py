from datetime import date

from babel.dates import format_date


def bench_format():
    return lambda: format_date(date(2018, 2, 1), "full", locale="en_GB")
