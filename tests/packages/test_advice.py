"""A pin in the terms of a project that has bounds of its own."""

import pytest

from tests.support.results import make_result
from wheelbisect.config.project import read_project
from wheelbisect.packages.advice import advise_project

POETRY, DEV = "[tool.poetry.dependencies]\n", "[tool.poetry.group.dev.dependencies]\n"


@pytest.mark.parametrize(
    ("lock", "declared", "expected"),
    [
        ("poetry", POETRY + 'pkg0 = "^1.0"', "'pkg0>=1.0,<1.2'"),
        ("poetry", DEV + 'Pkg0 = {version = "*", extras = ["x"]}', "--group dev 'pkg0[x]<1.2'"),
        ("poetry", POETRY + 'pkg0 = "1.3"', "'pkg0>=1.0,<1.2'"),
        ("poetry", POETRY + 'other = "1"', "'pkg0<1.2'"),
        ("poetry", '[project]\ndependencies = ["pkg0 (>=0.5,<2.0)"]', "'pkg0>=0.5,<1.2'"),
        ("uv", '[project]\ndependencies = ["pkg0>=0.5,!=0.7"]', "'pkg0>=0.5,!=0.7,<1.2'"),
        ("uv", '[project]\ndependencies = ["pkg0<1.1"]', "'pkg0<1.1,<1.2'"),
        ("uv", '[project.optional-dependencies]\ngpu = ["pkg0"]', "--optional gpu 'pkg0<1.2'"),
        (
            "uv",
            "[dependency-groups]\ntest = [\"pkg0>=1; os_name == 'posix'\"]",
            """--group test 'pkg0>=1,<1.2; os_name == "posix"'""",
        ),
    ],
)
def test_command(tmp_path, lock, declared, expected):
    (tmp_path / f"{lock}.lock").touch()
    (tmp_path / "pyproject.toml").write_text(declared)
    (advice,) = advise_project(make_result([4], "ggbb"), read_project(tmp_path), has_torch=False)
    assert advice.commands == [f"{lock} add {expected}"]
