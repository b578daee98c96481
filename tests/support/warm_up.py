"""Does, once in the fork server, what each run of the command line would start with."""

import mimetypes
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import import_module

import httpx2
import typer.main

from wheelbisect.cli.app import app

for name in ("cli.commands", "api.measuring", "render.markdown"):
    import_module(f"wheelbisect.{name}")
for name in ("scipy.special", "pytest"):
    import_module(name)

# These load much when first used, and typer builds each command anew.
mimetypes.init()
httpx2.Client().close()
typer.main.get_command = cache(typer.main.get_command)
with suppress(SystemExit), redirect_stdout(None):
    app(["cache", "info", "--help"])
