"""Files as their tools write them, and as people save them."""

# ruff: noqa: E501 - an inline table of TOML is one line

import subprocess
import sys

import pytest

from wheelbisect.config.settings import read_config
from wheelbisect.errors import BadInputError

FROZEN = "numpy==2.2.6\nnvidia-cudnn-cu12==9.1.0.70\ntorch==2.6.0\ntriton==3.2.0\n"
COMMIT = "abc1" * 10
HERE = f"{sys.version_info.major}.{sys.version_info.minor}"
UV_LOCK = f"""
version = 1
requires-python = ">=3.9"

[[package]]
name = "app"
version = "0.1"
source = {{ virtual = "." }}
dependencies = [
  {{ name = "a", version = "1.0", source = {{ registry = "r" }}, marker = "python_version < '{HERE}'" }},
  {{ name = "a", version = "2.0", source = {{ registry = "r" }}, marker = "python_version >= '{HERE}'" }},
  {{ name = "b", extra = ["fast"] }},
  {{ name = "windows", marker = "sys_platform == 'win32'" }},
]
optional-dependencies = {{ more = [{{ name = "optional" }}] }}
dev-dependencies = {{ dev = [{{ name = "c" }}], docs = [{{ name = "optional" }}] }}

[[package]]
name = "b"
version = "1.0+cu126"
source = {{ registry = "https://own.test/simple" }}
optional-dependencies = {{ fast = [{{ name = "from-git" }}] }}

[[package]]
name = "from-git"
version = "3"
source = {{ git = "https://git.test/x?subdirectory=lib&tag=v3#{COMMIT}" }}
""" + "".join(
    f'[[package]]\nname = "{name}"\nversion = "{version}"\nsource = {{ registry = "r" }}\n'
    for name, version in map(str.split, ["a 1.0", "a 2.0", "c 1", "windows 1", "optional 1"])
)
PYLOCK = f"""
lock-version = "1.0"
created-by = "test"
default-groups = ["dev"]
[[packages]]
name = "a"
version = "1.0"
marker = "python_version < '{HERE}'"
sdist = {{ path = "a-1.0.tar.gz", hashes.sha256 = "0" }}
[[packages]]
name = "a"
version = "2.0"
marker = "python_version >= '{HERE}'"
wheels = [{{ path = "a-2.0-py3-none-any.whl", hashes.sha256 = "0" }}]
[[packages]]
name = "b"
version = "1.0+cu126"
index = "https://own.test/simple"
# As uv 0.11 writes it for an index that gives no hashes.
wheels = [{{ url = "https://own.test/b-1.0%2Bcu126-py3-none-any.whl", hashes = {{}} }}]
[[packages]]
name = "c"
version = "1"
marker = "'dev' in dependency_groups"
sdist = {{ path = "c-1.tar.gz", hashes.sha256 = "0" }}
[[packages]]
name = "optional"
version = "1"
marker = "'more' in extras"
sdist = {{ path = "optional-1.tar.gz", hashes.sha256 = "0" }}
[[packages]]
name = "from-git"
vcs = {{ type = "git", url = "https://git.test/x", commit-id = "{COMMIT}", subdirectory = "lib" }}
"""
POETRY = """
[[package]]
name = "B"
version = "1.0+cu126"
{groups}
source = {{ type = "legacy", url = "https://own.test/simple", reference = "own" }}
dependencies = {{ windows = {{ version = "*", markers = "sys_platform == 'win32'" }}, c = "*" }}
[[package]]
name = "from_git"
version = "3"
{groups}
source = {{ type = "git", url = "https://git.test/x", resolved_reference = "{commit}", subdirectory = "lib" }}
[[package]]
name = "a"
version = "2.0"
{groups}
[[package]]
name = "c"
version = "1"
{groups}
[[package]]
name = "optional"
version = "1"
optional = true
{groups}
[[package]]
name = "windows"
version = "1"
{groups}
{markers}
[metadata]
content-hash = "0"
"""
REQUIREMENTS = f"""\
--extra-index-url https://own.test/simple
-c pins.txt
A[x] == 2.0 \\
    --hash=sha256:00
a==1.0 ; python_version < "3"
b==1.0+cu126  # via app
c
windows==1; sys_platform == 'win32'
-e git+https://git.test/x@{COMMIT}#egg=from_git&subdirectory=lib
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pins.txt").write_text("c==1\noptional==1\n")
    (tmp_path / "job.py").write_text("def bench_job():\n    return list\n")

    def config(content, flag="with-requirements", **words):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        words = {flag: ["file"], "workload": ["job.py"], "device": ["cpu"], **words}
        return read_config(words | ({"bad": ["pins.txt"]} if flag == "good" else {}), False)

    return config


def needs(config):
    return list(map(str, config.extra_requirements))


@pytest.mark.parametrize(
    "content",
    [
        UV_LOCK,
        PYLOCK,
        POETRY.format(commit=COMMIT, groups="", markers=""),
        POETRY.format(
            commit=COMMIT, groups='groups = ["main"]', markers="markers.main = \"os_name == 'nt'\""
        ),
        REQUIREMENTS,
        REQUIREMENTS.replace("\n", "\r\n").encode("utf-16"),
        UV_LOCK.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=["uv", "pylock", "Poetry 1", "Poetry 2", "pip", "PowerShell", "uv on Windows"],
)
def test_every_kind_of_file_gives_what_this_machine_would_install(read, content):
    config = read(content, "good")
    found = {p.name: p.source or str(p.version) for p in config.contents.states[0].packages}
    source = f"git+https://git.test/x@{COMMIT}#subdirectory=lib"
    assert found == {"a": "2.0", "b": "1.0+cu126", "c": "1", "from-git": source}
    state = config.contents.states[0]
    own = [url for _, url in state.index_options]
    own += [each.index.url for each in state.packages if each.name == "b" and each.index]
    assert (own, config.options.extra_index_url) == (["https://own.test/simple"], [])


def test_lock_gives_what_the_job_asks_for_from_any_group(read):
    assert "optional==1" in needs(read(UV_LOCK, **{"with": ["optional"]}))
    assert "optional==1" not in needs(read(UV_LOCK))


@pytest.mark.parametrize(
    "content",
    [
        b"scipy<1.15\nnumpy==2.2.6\n",
        b"\xef\xbb\xbfscipy<1.15\r\n\r\n  numpy == 2.2.6  # why\r\n",
        b"# locked\nscipy<1.15 \\\n    --hash=sha256:00 \\\n    --hash=sha256:11\nnumpy==2.2.6",
    ],
)
def test_file_as_people_save_it(read, content):
    assert needs(read(content)) == ["scipy<1.15", "numpy==2.2.6"]


def test_frozen_pins_give_way_to_the_axes(read):
    varied = needs(read(FROZEN, cudnn=["9"]))
    assert varied == ["numpy==2.2.6", "nvidia-cudnn-cu12", "torch==2.6.0", "triton==3.2.0"]
    assert needs(read(FROZEN, torch=["2.5..2.7"])) == ["numpy==2.2.6", "torch"]


def test_includes_and_sources_are_relative_to_their_file(read, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/inner.txt").write_text("-f wheels\nlocal-1.0-py3-none-any.whl\n-e .[all]\n")
    config = read("-r more/inner.txt\n--index-url http://a.test/simple")
    assert needs(config) == [f"local @ {(tmp_path / 'more/local-1.0-py3-none-any.whl').as_uri()}"]
    assert [each.source for each in config.contents.sources] == [(tmp_path / "more").as_uri()]
    assert config.options.find_links == [str(tmp_path / "more/wheels")]
    assert config.options.index_url == "http://a.test/simple"


def test_flag_wins_over_the_files_index(read):
    config = read("-i http://file.test", **{"index-url": ["http://flag.test"]})
    assert config.options.index_url == "http://flag.test"


def test_revision_reads_its_own_includes_and_is_compared_with_the_working_tree(read, tmp_path):
    (tmp_path / "all.txt").write_text("-r pins.txt\n")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@a.test"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "one"]):
        subprocess.run([*git, *words], check=True)
    (tmp_path / "pins.txt").write_text("c==2\n")
    states = read_config({"good": ["HEAD:all.txt"], "device": ["cpu"]}).contents.states
    assert [str(state.packages[0].version) for state in states] == ["1", "2"]
    with pytest.raises(BadInputError, match=r"git has no all\.txt at HEAD~1"):
        read_config({"good": ["HEAD~1:all.txt"]})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no package"),
        ("# nothing\n", "holds no package"),
        ("numpy>=2\nscipy==1.0", "not pinned: it gives no one version of numpy>=2"),
        ("numpy==2.*", "not pinned"),
        ("a==1\nA==2", "pins a to both"),
        ("numpy=2.2", "is not a requirement"),
        ("Package Version\n------- -------\nnumpy", "is no row of pip list"),
        ("# Name  Version  Build  Channel\nnumpy 2.2.6 py311_0", "output of conda list"),
        ("name: env\ndependencies:\n  - numpy=2.2", "is not a requirement"),
        ('{"_meta": {}}', "is not a requirement"),
        ('[metadata]\nlock_version = "4"\n[[package]]\nname = "a"', "of another tool"),
        (UV_LOCK + "<<<<<<< HEAD", "cannot read the lock file"),
        (UV_LOCK.replace('name = "app"', ""), "cannot read the lock file"),
        (PYLOCK.replace('name = "c"', 'name = "a b"'), "'a b' is not normalized"),
        (PYLOCK.replace('lock-version = "1.0"', 'lock-version = "2.0"'), "2.0 is not supported"),
        ("a @ file:///nowhere/work", "does not exist"),
        (b"\x89PNG\r\n", "cannot read file"),
        ("-r file", "includes itself"),
        ("-r absent.txt", "cannot read absent.txt"),
    ],
)
def test_what_is_no_state_is_refused(read, content, cause):
    with pytest.raises(BadInputError) as caught:
        read(content, "good")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ({"good": ["absent.txt"]}, "--good absent.txt does not exist"),
        ({"good": ["."]}, "is no Python environment"),
        ({"good": ["2025-13-01"]}, "is not a day"),
        ({"good": ["pins.txt"]}, "no venv is active"),
        ({"good": ["pins.txt"], "bad": ["./pins.txt"]}, "are both"),
        ({"bad": ["pins.txt"]}, "needs a --good"),
        ({"good": ["pins.txt"], "pkg": ["c=1"]}, "finds its own axes"),
        ({"pkg": ["c=1"], "project": ["."]}, "holds no pyproject.toml"),
    ],
)
def test_options_that_name_no_pair_of_states_are_refused(read, monkeypatch, words, cause):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(BadInputError) as caught:
        read_config(words)
    assert cause in str(caught.value)
