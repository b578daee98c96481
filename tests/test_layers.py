import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tool import CHECKOUT


@pytest.mark.parametrize(
    ("file", "imported", "status"),
    [
        ("search/stats.py", "wheelbisect.model", 0),
        ("envs/cache.py", "wheelbisect.measure.journal", 1),
        ("render/tables.py", "wheelbisect.packages.plan", 1),
        ("stray.py", "os", 1),
    ],
)
def test_the_check_refuses_an_import_out_of_order(tmp_path, file, imported, status):
    shutil.copytree(CHECKOUT / "wheelbisect", tmp_path / "wheelbisect")
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    with (tmp_path / "wheelbisect" / file).open("a") as source:
        source.write(f"import {imported}\n")
    check = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([check, "--no-cache"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "BROKEN" in done.stdout) == (status, bool(status)), done.stdout
