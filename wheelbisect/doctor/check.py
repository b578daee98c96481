"""One thing that was looked at."""

from typing import Literal

from msgspec import Struct

Subject = Literal["gpu", "driver", "range", "memory", "processes", "disk", "libraries", "base"]


class Check(Struct):
    subject: Subject
    status: Literal["ok", "warning", "error"]
    message: str
    tip: str = ""
