"""Extras, groups and overrides, in locks that uv has written and in those of Poetry 1."""

# ruff: noqa: E501 - an inline table of TOML is one line

import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.wheels import write_wheel
from wheelbisect.config.settings import read_config
from wheelbisect.errors import BadInputError

PROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.11"
dependencies = ["base"]
[project.optional-dependencies]
tables = ["frames", "plots"]
cpu = ["torch==2.6.0+cpu"]
cu126 = ["torch==2.6.0+cu126"]
[dependency-groups]
dev = ["tester"]
lint = ["linter"]
docs = [{ include-group = "lint" }, "plots"]
[tool.uv]
default-groups = ["lint"]
conflicts = [[{ extra = "cpu" }, { extra = "cu126" }]]
"""
POETRY_PROJECT = """
[tool.poetry]
name = "app"
[tool.poetry.dependencies]
python = "^3.9"
numpy = [{ version = "^1.26", python = "<3.99" }, { version = "^2", python = ">=3.99" }]
metal = { version = "*", platform = "darwin" }
client = { version = "~1.0", extras = ["Fast"] }
frames = { version = "*", optional = true }
tool = { git = "git@git.test:org/tool.git" }
[tool.poetry.group.docs]
optional = true
dependencies.plots = "*"
"""
POETRY_LOCK = """
[[package]]
name = "client"
version = "1.0.5"
dependencies = { speedups = { version = "*", optional = true, markers = 'extra == "fast"' }, plots = { version = "*", optional = true } }
extras = { fast = ["speedups (>=1)"], draw = ["plots"] }
[[package]]
name = "metal"
version = "1"
dependencies = { metal-child = "*" }
[[package]]
name = "tool"
version = "1"
source = { type = "git", url = "git@git.test:org/tool.git", resolved_reference = "abc" }
[extras]
tables = ["frames"]
[metadata]
content-hash = "0"
""" + "".join(
    f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
    for name, version in map(
        str.split,
        ["numpy 1.26.4", "numpy 2.2.3", "metal-child 1", "speedups 1", "frames 1", "plots 1"],
    )
)
TABLE = "Package    Version Editable project location\n---------- ------- ----\nNumPy      2.2.6\napp        0.1     {folder}\n"
LISTED = '[{{"name": "NumPy", "version": "2.2.6"}},\n{{"name": "app", "version": "0.1", "editable_project_location": "{folder}"}}]\n'
SAVED = {
    "as written": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "spaced": lambda text: "\n\n" + text.replace("\n", "  \n\n  "),
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").write_text("def bench_job():\n    return list\n")
    return tmp_path


def lock_with_uv(folder, text=PROJECT):
    for name in ("base", "plots", "tester", "linter", "dates"):
        write_wheel(folder / "wheels", name, "1")
    write_wheel(folder / "wheels", "frames", "1", requires=["dates"])
    for build in ("cpu", "cu126"):
        write_wheel(folder / "wheels", "torch", f"2.6.0+{build}")
    (folder / "pyproject.toml").write_text(text)
    flags = ["--no-index", "--find-links=wheels", "--no-cache", f"--python={sys.executable}", "-q"]
    subprocess.run([find_uv_bin(), "lock", *flags], cwd=folder, check=True)


def read(**words):
    words = {key.strip("_").replace("_", "-"): value.split() for key, value in words.items()}
    return read_config(
        {"project": ["."], "workload": ["job.py"], "device": ["cpu"], **words}, False
    )


def installed(**words):
    return {str(each).removesuffix("==1") for each in read(**words).extra_requirements}


def test_uvs_four_options_and_its_default_groups(project):
    lock_with_uv(project)
    assert installed() == {"base", "linter"}
    assert installed(extra="Tables") == {"base", "linter", "frames", "dates", "plots"}
    assert installed(group="dev,docs") == {"base", "linter", "tester", "plots"}
    assert installed(all_groups="true") == installed(group="dev docs")
    assert installed(extra="cu126") == {"base", "linter", "torch==2.6.0+cu126"}
    with pytest.raises(BadInputError, match="incompatible"):
        read(all_extras="true")
    with pytest.raises(BadInputError, match="no extra 'table'"):
        read(extra="table")


def test_the_jobs_package_brings_only_what_it_needs_and_a_choice_of_builds_is_asked_for(project):
    lock_with_uv(project)
    assert installed(with_="frames") == {"base", "linter", "frames", "dates"}
    assert read().contents.optional_packages(["frames", "absent", "base"]) == {"frames"}
    with pytest.raises(BadInputError, match="several builds") as caught:
        read(with_="torch")
    assert "--extra cu126 has 2.6.0+cu126" in caught.value.tip
    assert "torch==2.6.0+cpu" in installed(with_="torch", extra="cpu")


def test_a_project_with_no_lock_has_extras_and_groups_too(project):
    (project / "pyproject.toml").write_text(PROJECT)
    assert installed(extra="tables", group="docs") == {"frames", "plots", "linter"}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_lock_of_poetry_1_is_followed_from_its_project(project, save):
    (project / "pyproject.toml").write_text(POETRY_PROJECT)
    (project / "poetry.lock").write_text(save(POETRY_LOCK))
    usual = {"numpy==1.26.4", "client==1.0.5", "speedups"}
    assert installed() == usual
    assert installed(all_extras="true", group="docs") == usual | {"frames", "plots"}
    assert read().contents.sources[0].source == "git+ssh://git@git.test/org/tool.git@abc"


def test_a_pylocks_folder_and_archive_keep_their_subdirectory(project):
    (project / "tree/lib").mkdir(parents=True)
    (project / "pyproject.toml").write_text("")
    (project / "pylock.toml").write_text(
        'lock-version = "1.0"\ncreated-by = "test"\n'
        '[[packages]]\nname = "a"\ndirectory = { path = "tree", subdirectory = "lib" }\n'
        '[[packages]]\nname = "b"\narchive = { url = "https://own.test/b.zip", subdirectory = "lib", hashes.sha256 = "0" }\n'
    )
    sources = [each.source for each in read().contents.sources]
    assert sources[:2] == [
        (project / "tree/lib").as_uri(),
        "https://own.test/b.zip#subdirectory=lib",
    ]


@pytest.mark.parametrize("save", [*SAVED.values(), "```console\n{}```\n[notice] Update pip".format])
@pytest.mark.parametrize("listing", [TABLE, LISTED], ids=["table", "JSON"])
def test_what_pip_list_prints_is_a_state(project, listing, save):
    (project / "pyproject.toml").write_text("")
    (project / "pasted").write_text(save(listing.format(folder=project)))
    config = read(with_requirements="pasted")
    assert list(map(str, config.extra_requirements)) == ["NumPy==2.2.6"]
    assert (config.contents.sources[0].name, config.contents.sources[0].source) == (
        "app",
        project.as_uri(),
    )


def test_condas_line_gives_its_version_or_a_way_forward(project):
    (project / "pyproject.toml").write_text("")
    wheel = "file:///home/conda/feedstock_root/work/dist/numpy-1.26.4-cp311-cp311-linux_x86_64.whl"
    (project / "frozen").write_text(f"numpy @ {wheel}#sha256=00\n")
    assert installed(with_requirements="frozen") == {"numpy==1.26.4"}
    for place in ("/croot/six_1/work", "/gone/six-1.0-py3-none-any.whl"):
        (project / "frozen").write_text(f"six @ file://{place}\n")
        with pytest.raises(BadInputError, match="does not exist") as caught:
            read(with_requirements="frozen")
        assert "pip list --format=freeze" in caught.value.tip


def test_only_what_torch_pins_gives_way_to_it_and_an_axis_outranks_a_header(project):
    (project / "pyproject.toml").write_text("")
    (project / "frozen").write_text(
        "nvidia-ml-py==1\nnvidia-cudnn-frontend==1\nnvidia-cudnn-cu12==9.1"
    )
    kept = installed(with_requirements="frozen", torch="2.6..")
    assert kept == {"nvidia-ml-py", "nvidia-cudnn-frontend"}
    header = '# /// script\n# dependencies = ["scipy==1.12.0", "numpy==2", "six>=1"]\n# ///\n'
    (project / "job.py").write_text(header + (project / "job.py").read_text())
    needed = read(pkg="scipy=1.11.. six=1..").requirements
    assert list(map(str, needed)) == ["scipy", "numpy==2", "six>=1"]
