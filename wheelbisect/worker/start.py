"""The script that an environment's Python runs: `start.py SOCKET_DESCRIPTOR`."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

_PACKAGE = "_wheelbisect_worker"
_FOLDER = Path(__file__).resolve().parent


def load(name: str) -> ModuleType:
    """Imports one of the worker's modules, under a package name that nothing else has."""
    spec = importlib.util.spec_from_file_location(_PACKAGE, _FOLDER / "__init__.py")
    assert spec
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{_PACKAGE}.{name}")


def main() -> None:
    # Our modules must not shadow the workload's, and PYTHONPATH must not shadow the venv's.
    python_path = os.environ.get("PYTHONPATH", "").split(":")
    inherited = {str(Path(entry).resolve()) for entry in python_path if entry}
    entries = [entry for entry in sys.path if Path(entry).resolve() != _FOLDER]
    sys.path[:] = sorted(entries, key=lambda entry: str(Path(entry).resolve()) in inherited)
    load("fork_server").serve(int(sys.argv[1]))


if __name__ == "__main__":
    main()
