"""Does, once in the fork server, what each run of the command line would start with."""

import mimetypes
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from importlib import import_module

import httpx2
import typer.main

from wheelbisect.api import measuring
from wheelbisect.cli.app import app

for name in ("cli.commands", "render.markdown"):
    import_module(f"wheelbisect.{name}")
for name in ("scipy.special", "pytest"):
    import_module(name)

# A command's 30 passes would be a quarter of all samples. The simulations keep them all.
measuring.Policy = partial(measuring.Policy, passes_for_clean=4)

# These load much when first used, and typer builds each command anew.
mimetypes.init()
httpx2.Client().close()
typer.main.get_command = cache(typer.main.get_command)
with suppress(SystemExit), redirect_stdout(None):
    app(["cache", "info", "--help"])
