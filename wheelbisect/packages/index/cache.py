"""Keeps what the indexes said, so that a warm run with exact versions needs no network."""

import hashlib
import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from wheelbisect.packages.index.network import NetworkError
from wheelbisect.redact import redact
from wheelbisect.system.disk import write_whole

DAY = 24 * 3600.0
_Answer = TypeVar("_Answer")


class IndexCache:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        # Older answers are asked for again. Above 0, they still serve if the network is down.
        self.trusted_seconds = 0.0

    def get(
        self, key: object, kind: type[_Answer], ask: Callable[[], _Answer], is_final: bool = False
    ) -> _Answer:
        """The stored answer if it can be trusted, or else a new one.

        Set `is_final` where the key holds all that the answer depends on.
        """
        known = self.recall(key, kind, math.inf if is_final else self.trusted_seconds)
        if known is not None:
            return known
        try:
            return self.renew(key, ask)
        except NetworkError as error:
            if error.may_pass and self.trusted_seconds and (old := self.recall(key, kind)):
                self.trusted_seconds = math.inf
                return old
            raise

    def recall(self, key: object, kind: type[_Answer], age: float = math.inf) -> _Answer | None:
        with suppress(OSError, msgspec.DecodeError):
            file = self._file(key)
            if file and time.time() - file.stat().st_mtime < age:
                return msgspec.json.decode(file.read_bytes(), type=kind)
        return None

    def renew(self, key: object, ask: Callable[[], _Answer]) -> _Answer:
        answer = ask()
        text = msgspec.json.encode(answer).decode()
        file = self._file(key)
        if file and redact(text) == text:  # a signed link is a secret
            with suppress(OSError):  # it is only a saving
                file.parent.mkdir(parents=True, exist_ok=True)
                write_whole(file, text.encode())
        return answer

    def _file(self, key: object) -> Path | None:
        if not self._folder:
            return None
        return self._folder / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
