import shutil

import pytest

from tests.support import cudnn
from tests.support.venvs import make_venv, snapshot
from tests.support.wheels import FAST, SLOW, write_slugs, write_wheel
from wheelbisect.envs.environment import Environment

PRIVATE = "import draft, slug\n\ndef work():\n    return slug.work() or draft.NAME\n"
SCRIPT = {"secret-1.0.dist-info/entry_points.txt": "[console_scripts]\nsecret = secret:main\n"}


@pytest.fixture
def base(tool):
    """It holds slug 1.0, a private package and an editable one. No index has any of them."""
    private, source = tool.folder / "private", tool.folder / "source"
    write_slugs(tool.wheelhouse, [FAST, FAST, SLOW])
    shutil.move(next(tool.wheelhouse.glob("slug-1.0-*")), tool.folder)
    main = "\ndef main():\n    print('took', 1 + 9 * (slug.MINOR > 1), 's')\n"
    write_wheel(
        private, "secret", "1.0", {"secret/__init__.py": PRIVATE + main, **SCRIPT}, ["slug"]
    )
    write_wheel(private, "draft", "0.1", {"__editable__.draft-0.1.pth": f"{source}\n"})
    source.mkdir()
    (source / "draft.py").write_text("NAME = 'draft'\n")
    tool.workload.write_text("import secret\n\ndef bench_work():\n    return secret.work\n")
    make_venv(tool.folder / "base", *private.iterdir(), *tool.folder.glob("*.whl"))
    return tool.folder / "base"


@pytest.mark.parametrize("installer", ["uv", "virtualenv"])
def test_only_the_axis_varies_and_the_base_is_untouched(tool, base, installer):
    before = snapshot(base, tool.folder / "source")
    outcome = tool.measure("grid", "--base", base, "--pkg", "slug=1.1..", "--installer", installer)
    assert outcome.json["axes"] == {"slug": ["1.0", "1.1", "1.2"]}
    assert outcome.json["baseline"] == {"slug": "1.0"}
    assert outcome.json["fixed"] == {"draft": "0.1", "secret": "1.0"}
    assert outcome.boundaries == {("slug", "slower", "1.1", "1.2")}
    assert snapshot(base, tool.folder / "source") == before


def test_an_entry_point_of_the_base_runs_on_the_cells_release(tool, base):
    options = ["--base", base, "--pkg", "slug=1.2", "--metric", r"took (\d+)"]
    outcome = tool.measure("grid", *options, "--", "secret")
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.2")}
    assert outcome.json["findings"][0]["untested"] == ["1.1"]
    assert outcome.json["unproven"] == []


def test_the_base_satisfies_a_workloads_own_requirements(tool, base):
    outcome = tool.measure("plan", "--base", base, "--pkg", "slug=1.1", "--with", "secret>=1")
    assert outcome.statuses == {"1.0": "ok", "1.1": "ok"}


def test_a_release_that_a_package_of_the_base_excludes_is_marked(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST])
    user = write_wheel(tool.folder, "user", "1.0", requires=["slug<1.1"])
    make_venv(tool.folder / "base", user, next(tool.wheelhouse.glob("slug-1.0-*")))
    cells = tool.measure("plan", "--base", "base", "--pkg", "slug=1.1").json["cells"]
    assert [cell["caveat"] for cell in cells] == ["", "the base's user requires slug<1.1"]


def test_the_bases_release_counts_once_where_an_index_has_it_too(tool):
    write_slugs(tool.wheelhouse, [FAST, FAST])
    make_venv(tool.folder / "base", next(tool.wheelhouse.glob("slug-1.1-*")))
    plan = tool.measure("plan", "--base", "base", "--pkg", "slug=1.0").json
    assert plan["axes"] == {"slug": ["1.0", "1.1"]}
    assert not any("left out" in reason for reason in plan["reasons"])


def test_a_package_added_to_the_base_later_is_seen(tool, base):
    tool.workload.write_text("import late\n\ndef bench_work():\n    return lambda: 1\n")
    options = ["--base", base, "--pkg", "slug=1.0"]
    assert tool.measure("grid", *options).statuses == {"1.0": "crashed"}
    (next(base.glob("lib/*/site-packages")) / "late.py").touch()
    assert tool.measure("grid", *options).statuses == {"1.0": "ok"}


@cudnn.needs_compiler
def test_a_framework_whose_rpath_leads_to_the_bases_cudnn_gets_the_cells(tool):
    """As torch does, it finds cuDNN through an RPATH, which outranks LD_LIBRARY_PATH."""
    cudnn.write_cudnn(tool.wheelhouse, "9.1.0.70")
    cudnn.write_cudnn(tool.wheelhouse, "9.2.0.82", seconds=SLOW)
    library = cudnn.compile_framework(tool.folder / "libframe.so", tool.folder / "build-9.1.0.70")
    loader = "import ctypes\nrun = ctypes.CDLL(__path__[0] + '/lib/libframe.so').run\n"
    files = {"frame/__init__.py": loader, "frame/lib/libframe.so": library.read_bytes()}
    frame = write_wheel(tool.folder, "frame", "1.0", files)
    make_venv(tool.folder / "base", frame, next(tool.wheelhouse.glob("*-9.1.*")))
    tool.workload.write_text("import frame\n\ndef bench_work():\n    return frame.run\n")
    outcome = tool.measure("grid", "--base", "base", "--cudnn", "9.2")
    loaded = [cell["loaded"]["nvidia-cudnn-cu12"]["version"] for cell in outcome.json["cells"]]
    assert loaded == ["9.1.0", "9.2.0"]
    assert outcome.boundaries == {("nvidia-cudnn-cu12", "slower", "9.1.0.70", "9.2.0.82")}


@cudnn.needs_compiler
def test_cells_cudnn_is_preloaded_only_where_conda_has_another(tmp_path):
    """conda's Python has an RPATH to its prefix's lib."""
    prefix, site = tmp_path / "conda", tmp_path / "cell/lib/python3.11/site-packages"
    for folder in (prefix / "bin", prefix / "conda-meta", tmp_path / "cell/bin", site):
        folder.mkdir(parents=True)
    (tmp_path / "cell/bin/python").symlink_to(prefix / "bin/python")
    own, _ = cudnn.compile_cudnn(tmp_path / "wheel", "9.2.0.82")
    links = [(f"nvidia/cudnn/lib/{own.name}", own)]
    Environment(tmp_path / "cell").add_links("nvidia-cudnn-cu12", "9.2.0.82", links)
    assert Environment(tmp_path / "cell").outranked_libraries == []
    cudnn.compile_cudnn(prefix / "lib", "9.1.0.70")
    assert Environment(tmp_path / "cell").outranked_libraries == [site / links[0][0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--base", "nowhere"], "is no Python environment"),
        (["--base", "job.py"], "cannot read --base"),
        (["--base", "wheels", "--python", "3.12"], "has a Python of its own"),
    ],
)
def test_a_bad_base_is_refused(tool, options, message):
    outcome = tool.measure("grid", "--pkg", "slug=1", *options)
    assert (outcome.status, message in outcome.stderr) == (2, True), outcome.stderr
