"""A uv project's own choices hold in every environment."""

import subprocess
import sys

from uv import find_uv_bin

from tests.support.wheels import write_slugs, write_torch, write_wheel

JOB = """
import slug
try:
    import frames
except ImportError:
    raise SystemExit(0)
assert frames.MINOR < 1
"""


def lock(tool, dependencies, rest):
    about = 'name = "app"\nversion = "1"\nrequires-python = ">=3.11"'
    (tool.folder / "pyproject.toml").write_text(
        f"[project]\n{about}\ndependencies = {dependencies}\n{rest}"
    )
    flags = ["--no-index", "--find-links=wheels", "--no-cache", f"--python={sys.executable}", "-q"]
    subprocess.run([find_uv_bin(), "lock", *flags], cwd=tool.folder, check=True)


def test_a_package_of_an_extra_is_included_once_the_job_tries_to_import_it(tool):
    write_slugs(tool.wheelhouse, ["pass"])
    write_slugs(tool.wheelhouse, ["pass"] * 2, "frames")
    (tool.folder / "job.py").write_text(JOB)
    lock(tool, ["slug"], 'optional-dependencies.tables = ["frames==1.0"]')
    (tool.folder / "uv.lock").rename(tool.folder / "old.lock")
    lock(tool, ["slug"], 'optional-dependencies.tables = ["frames"]')
    result = tool.measure("bisect", "--good=old.lock", "--bad=uv.lock", "--pass-fail").json
    assert (result["verdict"], result["culprits"]) == ("regression", [["frames"]])
    assert len(list(tool.cache.glob("runs/*"))) == 1


def test_a_locks_override_and_its_wheel_by_path_hold_beside_a_range(tool):
    write_slugs(tool.wheelhouse, ["pass"] * 2)
    write_torch(tool.wheelhouse, "2.6.0", "9.1.0.70")
    write_wheel(tool.wheelhouse, "nvidia-cudnn-cu12", "9.5.1.17")
    wheel = write_wheel(tool.folder / "own", "flash", "2.0")
    settings = '[tool.uv]\noverride-dependencies = ["nvidia-cudnn-cu12==9.5.1.17"]\n'
    lock(tool, ["slug", "torch", "flash"], f'{settings}sources.flash.path = "own/{wheel.name}"')
    plan = tool.measure("plan", "--project=.", "--pkg=slug=1..").json
    assert (plan["fixed"]["nvidia-cudnn-cu12"], plan["fixed"]["flash"]) == ("9.5.1.17", "2.0")
    assert [cell["status"] for cell in plan["cells"]] == ["ok", "ok"]
