"""A package comes only from the index that its lock or its project chose."""

import subprocess

import pytest

from tests.support.indexes import (
    BACKEND,
    BUILD_SYSTEM,
    LOGIN,
    job,
    lock_text,
    release,
    static_index,
    steps,
    stranger,
    without_login,
    write_sdist,
)
from tests.support.server import serve_index
from tests.support.venvs import make_venv
from tests.support.wheels import write_torch, write_wheel

STATES = "--good=good", "--bad=bad"
NAMED_LOGIN = dict(
    zip(("UV_INDEX_OWN_USERNAME", "UV_INDEX_OWN_PASSWORD"), LOGIN.split(":"), strict=True)
)


@pytest.fixture
def asked(tool):
    """The paths that the default index was asked for. It has a stranger's `inhouse`."""
    paths = []
    stranger(tool.wheelhouse, "inhouse", "1.0", "2.0", "9.0")
    release(tool.wheelhouse, "common", "1.0")
    with serve_index(tool.wheelhouse, faults=lambda path, _: paths.append(path)) as tool.index:
        yield paths


@pytest.fixture
def private(tool):
    """It has `inhouse` 1.0 and a broken 3.0."""
    folder = tool.folder / "private"
    release(folder, "inhouse", "1.0")
    release(folder, "inhouse", "3.0", ok=False)
    return folder


def write_project(tool, needs, index=None, sources="", explicit=True):
    (folder := tool.folder / "app").mkdir(exist_ok=True)
    text = f'[project]\nname = "app"\ndependencies = {needs!r}\n[tool.uv.sources]\n{sources}\n'
    if index:
        text += f'[[tool.uv.index]]\nname = "own"\nurl = "{index}"\n'
        text += f"explicit = {str(explicit).lower()}\n"
    (folder / "pyproject.toml").write_text(text)
    return folder


def write_states(tool, good, bad):
    (tool.folder / "good").write_text(good)
    (tool.folder / "bad").write_text(bad)


@pytest.mark.parametrize(
    ("kind", "installer"), [("uv", "uv"), ("pylock", "virtualenv"), ("poetry", "uv")]
)
def test_releases_between_two_locks_are_their_indexes(tool, asked, private, kind, installer):
    stranger(private, "common", "1.0")
    with serve_index(private, credentials=LOGIN) as url:
        url = without_login(url)
        locks = ({"inhouse": (v, url), "common": ("1.0", None)} for v in ("1.0", "3.0"))
        write_states(tool, *(lock_text(kind, each) for each in locks))
        write_project(tool, [], url)
        options = *STATES, "--project=app", f"--installer={installer}", *job("inhouse", "common")
        outcome = tool.measure("bisect", *options, **NAMED_LOGIN)
    assert steps(outcome.json) == [("inhouse", "1.0", "3.0", [])]
    assert outcome.json["published"]["inhouse"] == ["1.0", "3.0"]
    assert not [path for path in asked if "inhouse" in path]
    assert NAMED_LOGIN["UV_INDEX_OWN_PASSWORD"].encode() not in tool.kept_bytes()


@pytest.mark.parametrize("good", ["the same lines", "a plain freeze", "a venv"])
def test_releases_between_two_files_are_from_where_the_ends_are(tool, asked, private, good):
    release(private, "inhouse", "2.5", ok=False)
    line = f"--extra-index-url {static_index(private)}\n"
    (tool.folder / "bad").write_text(f"{line}inhouse==3.0\n")
    if good == "a venv":
        make_venv(tool.folder / "good", *private.glob("inhouse-1.0-*"))
        next(tool.folder.glob("good/lib/*/*/inhouse-*/direct_url.json")).unlink()
    else:
        (tool.folder / "good").write_text(f"{line if 'lines' in good else ''}inhouse==1.0\n")
    result = tool.measure("bisect", *STATES, *job("inhouse")).json
    assert steps(result) == [("inhouse", "1.0", "2.5", [])]


def test_folder_that_holds_copies_of_the_ends_hides_no_release(tool, asked):
    stranger(tool.folder / "other", "common", "1.5")
    for version in ("2.0", "3.0"):
        release(tool.wheelhouse, "common", version, ok=False)
    release(tool.folder / "copies", "common", "1.0")
    release(tool.folder / "copies", "common", "3.0", ok=False)
    write_states(tool, "common==1.0", "common==3.0")
    links = "--find-links=copies", "--find-links=other"
    result = tool.measure("bisect", *STATES, *links, *job("common")).json
    assert steps(result) == [("common", "1.0", "2.0", [])]


def test_wheel_that_is_locked_by_path_has_no_index(tool, asked, private):
    for state, version in {"good": "1.0", "bad": "3.0"}.items():
        source = f'path = "private/inhouse-{version}-py3-none-any.whl"'
        text = lock_text("uv", {"inhouse": (version, "INDEX")})
        (tool.folder / state).write_text(text.replace('registry = "INDEX"', source))
    result = tool.measure("bisect", *STATES, *job("inhouse")).json
    assert steps(result) == [("inhouse", "1.0", "3.0", [])]
    planned = tool.measure("plan", "--pkg=common=1", "--with-requirements=good").json
    assert planned["fixed"] == {"inhouse": "1.0"}
    assert not [path for path in asked if "inhouse" in path]


def test_range_on_a_locked_package_stays_on_its_index(tool, asked, private):
    release(private, "inhouse", "2.5", requires=["core"])
    release(private, "core", "1.0", requires=["deep"])
    release(private, "deep", "1.0")
    for name in ("core", "deep"):
        stranger(tool.wheelhouse, name, "9.0")
    stranger(private, "common", "1.0", "5.0")
    with serve_index(private, credentials=LOGIN) as url:
        url = without_login(url)
        project = write_project(tool, ["inhouse", "common"], url, explicit=False)
        packages = {"inhouse": ("1.0", url), "common": ("1.0", None)}
        (project / "uv.lock").write_text(lock_text("uv", packages))
        options = "--project=app", "--pkg=inhouse=1..", *job("inhouse", "common")
        result = tool.measure("grid", *options, **NAMED_LOGIN).json
    assert result["axes"] == {"inhouse": ["1.0", "2.5", "3.0"]}
    assert steps(result) == [("inhouse", "2.5", "3.0", [])]
    assert result["cells"][1]["moved"] == {"core": [None, "1.0"], "deep": [None, "1.0"]}
    assert not [path for path in asked if "inhouse" in path]


@pytest.mark.parametrize(("explicit", "version"), [(True, "2.0"), (False, "1.0")])
def test_package_in_no_lock_is_looked_for_on_the_locks_index(
    tool, asked, private, explicit, version
):
    release(private, "helper", "1.0")
    release(tool.wheelhouse, "helper", "2.0")
    project = write_project(tool, ["inhouse"], url := static_index(private), explicit=explicit)
    (project / "uv.lock").write_text(lock_text("uv", {"inhouse": ("1.0", url)}))
    options = "--pkg=common=1", "--with=helper"
    for given in ("--project=app", "--with-requirements=app/uv.lock"):
        fixed = tool.measure("plan", given, *options).json["fixed"]
        assert (fixed["helper"], fixed["inhouse"], "lure" in fixed) == (version, "1.0", False)


@pytest.mark.parametrize("options", [STATES, ("--with-requirements=good", "--pkg=common=1..")])
def test_private_source_archive_is_built_and_no_strangers_wheel_taken(tool, asked, options):
    write_sdist(tool.folder / "private", "inhouse", "1.0")
    release(tool.wheelhouse, "common", "2.0", ok=False)
    url = static_index(tool.folder / "private")
    locks = ({"inhouse": ("1.0", url), "common": (v, None)} for v in ("1.0", "2.0"))
    write_states(tool, *(lock_text("uv", each) for each in locks))
    result = tool.measure("bisect", *options, *job("inhouse", "common")).json
    assert steps(result) == [("common", "1.0", "2.0", [])]


def test_project_with_no_lock_follows_its_sources(tool, asked, private):
    for name in ("near", "member", "tracked", "file"):
        stranger(tool.wheelhouse, name, "9.0")
    file = release(tool.folder / "dist", "file", "1.0")
    for name, needs in (("near", ["inhouse"]), ("app/libs/member", [])):
        (folder := tool.folder / name).mkdir(parents=True)
        text = f'[project]\nname = "{folder.name}"\ndependencies = {needs!r}\n'
        (folder / "pyproject.toml").write_text(text)
    (repository := tool.folder / "tracked").mkdir()
    (repository / "pyproject.toml").write_text(BUILD_SYSTEM)
    (repository / "backend.py").write_text(BACKEND.format(name="tracked", version="1.0"))
    for words in (["init"], ["add", "."], ["commit", "-m", "one"], ["tag", "v1"]):
        git = ["git", "-c", "user.name=a", "-c", "user.email=a@a.test", *words]
        subprocess.run(git, cwd=repository, check=True, capture_output=True)
    sources = f"""
        inhouse = {{ index = "own" }}
        near = {{ path = "../near" }}
        member = {{ workspace = true }}
        tracked = {{ git = "{repository.as_uri()}", tag = "v1" }}
        file = {{ url = "{file.as_uri()}" }}
        common = [{{ index = "own", extra = "other" }}]
        [tool.uv.workspace]
        members = ["libs/*"]
    """
    with serve_index(private, credentials=LOGIN) as url:
        write_project(tool, ["near", "member", "tracked", "file"], without_login(url), sources)
        planned = tool.measure("plan", "--project=app", "--pkg=common=1", **NAMED_LOGIN).json
    own = {"app": "0", "near": "0", "member": "0", "tracked": "1.0", "file": "1.0"}
    assert planned["fixed"] == {**own, "inhouse": "3.0"}
    assert not [path for path in asked if "common" not in path]


def test_poetry_project_with_no_lock_follows_its_source(tool, asked, private):
    (project := tool.folder / "app").mkdir()
    (project / "backend.py").write_text(
        BACKEND.format(name="app", version="1") + "build_editable = build_wheel\n"
    )
    (project / "pyproject.toml").write_text(
        f'{BUILD_SYSTEM}[tool.poetry]\nname = "app"\n'
        'dependencies = { inhouse = { version = "*", source = "own" } }\n'
        f'source = [{{ name = "own", url = "{static_index(private)}", priority = "explicit" }}]\n'
    )
    planned = tool.measure("plan", "--project=app", "--pkg=inhouse=1..").json
    assert planned["axes"] == {"inhouse": ["1.0", "3.0"]}


def test_overridden_library_stays_on_its_index(tool, asked, private):
    write_torch(tool.wheelhouse, "2.6.0", "9.1.0.70")
    for version in ("9.1.0.70", "9.5.0.50"):
        write_wheel(private, "nvidia-cudnn-cu12", version)
        stranger(tool.wheelhouse, "nvidia_cudnn_cu12", version)
    with serve_index(private) as url:
        write_project(tool, ["torch"], url, 'nvidia-cudnn-cu12 = { index = "own" }')
        planned = tool.measure("plan", "--project=app", "--pkg=nvidia-cudnn-cu12=9").json
    assert [cell["status"] for cell in planned["cells"]] == ["ok", "ok"]
    assert "lure" not in planned["fixed"]


def test_wheelhouse_stands_in_for_a_locks_index(tool, asked, private):
    with serve_index(private) as url:
        locks = ({"inhouse": (version, url)} for version in ("1.0", "3.0"))
        write_states(tool, *(lock_text("uv", each) for each in locks))
        common = "--cache-dir=cache", "--device=cpu", "--workload=job.py", *STATES
        tool.run("fetch", *common, f"--index-url={tool.index}", "--dest=house")
    tool.index, tool.wheelhouse = None, tool.folder / "house"
    result = tool.measure("bisect", *STATES, *job("inhouse")).json
    assert steps(result) == [("inhouse", "1.0", "3.0", [])]
