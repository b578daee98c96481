"""What `pip install` would be set to. Asking pip itself takes most of a second."""

import configparser
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from platformdirs import user_config_path

from wheelbisect.errors import BadInputError


def read_pip_settings() -> dict[str, str]:
    """By long option."""
    parser = configparser.RawConfigParser()
    parser.optionxform = _long_option  # type: ignore[method-assign, assignment]
    for file in _files():
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            # The parser's own message quotes the line, which may hold a password.
            raise BadInputError(
                f"cannot read pip's settings in {file}: {type(error).__name__}",
                "`pip config list` says more.",
            ) from None
    written = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    written += [(_long_option(k[4:]), v) for k, v in os.environ.items() if k.startswith("PIP_")]
    return {key: value for key, value in written if value}


def _files() -> Iterable[Path]:
    """Later ones win."""
    own = os.environ.get("PIP_CONFIG_FILE")
    if own == os.devnull:
        return
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [*(Path(folder, "pip") for folder in shared), Path("/etc")]
    if not (own and Path(own).exists()):
        folders += [Path.home() / ".pip", user_config_path("pip")]
    yield from (folder / "pip.conf" for folder in (*folders, Path(sys.prefix)))
    yield from [Path(own)] if own else []


def _long_option(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")
