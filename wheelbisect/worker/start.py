"""The script that an environment's Python runs: `start.py REQUEST_FILE EVENT_DESCRIPTOR`."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

_PACKAGE = "_wheelbisect_worker"


def main() -> None:
    folder = Path(__file__).resolve().parent
    # Our modules must not shadow the workload's, and PYTHONPATH must not shadow the venv's.
    inherited = {str(Path(p).resolve()) for p in os.environ.get("PYTHONPATH", "").split(":") if p}
    entries = [entry for entry in sys.path if Path(entry).resolve() != folder]
    sys.path[:] = sorted(entries, key=lambda entry: str(Path(entry).resolve()) in inherited)
    spec = importlib.util.spec_from_file_location(_PACKAGE, folder / "__init__.py")
    assert spec
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PACKAGE}.cases").serve(Path(sys.argv[1]), int(sys.argv[2]))


if __name__ == "__main__":
    main()
