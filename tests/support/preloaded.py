"""Runs the command line in a fork of a server that has imported it, which saves a second a run."""

import ctypes
import multiprocessing
import os
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.warm_up", __name__])


def run_preloaded(arguments, folder, variables):
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        where = arguments, folder, variables, [stdout.name, stderr.name]
        process = _CONTEXT.Process(target=_run, args=where)
        process.start()
        process.join()
        return process.exitcode, stdout.read(), stderr.read()


def _run(arguments, folder, variables, outputs):
    from wheelbisect.cli.app import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for entry in filter(None, variables.get("LD_LIBRARY_PATH", "").split(":")):
        for nvml in Path(entry).glob("libnvidia-ml.so.1"):
            ctypes.CDLL(nvml)  # the loader read its path when the server started
    for number, name in enumerate(outputs, 1):
        os.dup2(os.open(name, os.O_WRONLY), number)
    sys.argv = ["wheelbisect", *arguments]
    main()
