import subprocess
from itertools import combinations

import pytest
from unearth import Link

from tests.support.wheels import write_wheel
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import UvInstaller, VirtualenvInstaller
from wheelbisect.errors import UninstallableError
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.uv import Uv, running_python
from wheelbisect.progress import Silent

pytestmark = pytest.mark.slow

SOURCES = Sources((), ())


def make_cache(folder, installer="uv"):
    if installer == "uv":
        chosen = UvInstaller(Uv(SOURCES, folder), Silent())
    else:
        chosen = VirtualenvInstaller(SOURCES, folder, Silent())
    return EnvironmentCache(folder, chosen, running_python())


@pytest.fixture(params=["uv", "virtualenv"])
def cache(request, tmp_path):
    return make_cache(tmp_path / "the cache", request.param)


@pytest.fixture
def wheel(tmp_path):
    def make(name="slug", version="1", value="original"):
        path = write_wheel(tmp_path / "my wheels", name, version, {f"{name}.py": f"V = {value!r}"})
        return Wheel.from_link(Link.from_path(path))

    return make


def value_in(environment):
    command = [environment.python, "-B", "-c", "import slug; print(slug.V)"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_reused_until_damaged(cache, wheel):
    wheels = [wheel()]
    environment = cache.get(wheels)
    (marker := environment.folder / "marker").touch()
    assert cache.get(wheels) == environment
    assert marker.exists()
    (environment.site_packages / "slug.py").write_text("V = 'edited in place'")
    assert value_in(cache.get(wheels)) == "original"
    assert not marker.exists()


def test_half_built_environment_is_not_trusted(cache, wheel):
    wheels = [wheel()]
    environment = cache.get(wheels)
    (environment.folder / "wheelbisect.json").unlink()
    (environment.site_packages / "slug.py").unlink()
    assert not cache.is_built(wheels)
    assert value_in(cache.get(wheels)) == "original"


def test_rebuilt_wheel_of_the_same_version_is_another_environment(cache, wheel):
    cache.get([wheel()])
    assert value_in(cache.get([wheel(value="rebuilt since")])) == "rebuilt since"


def test_broken_wheel_is_uninstallable_and_leaves_nothing(cache, wheel):
    broken = wheel()
    Link(broken.url).file_path.write_bytes(b"not a zip file")
    with pytest.raises(UninstallableError):
        cache.get([broken])
    assert not cache.is_built([broken])


def test_uv_environments_share_their_files(tmp_path, wheel):
    cache, shared = make_cache(tmp_path), wheel("shared")
    first, second = (cache.get([shared, wheel(version=version)]) for version in "12")
    assert first != second
    assert (first.site_packages / "shared.py").samefile(second.site_packages / "shared.py")


def test_edit_through_a_hardlink_does_not_reach_a_new_environment(tmp_path, wheel):
    cache, slug = make_cache(tmp_path), wheel()
    (cache.get([slug]).site_packages / "slug.py").write_text("V = 'edited in place'")
    assert value_in(cache.get([slug, wheel("other")])) == "original"


@pytest.fixture
def sibling(tmp_path):
    def make(name, shared=""):
        files = {"family/__init__.py": shared, f"family/{name}.py": ""}
        return Wheel.from_link(Link.from_path(write_wheel(tmp_path / "wheels", name, "1", files)))

    return make


@pytest.mark.parametrize("contents", [("", "", ""), ("", "# one", "# another")])
def test_file_that_several_wheels_hold_is_no_damage(tmp_path, sibling, contents, monkeypatch):
    """Whichever of them uv links last provides it."""
    forgotten = []
    monkeypatch.setattr(UvInstaller, "forget", lambda self, packages: forgotten.extend(packages))
    cache, wheels = make_cache(tmp_path), list(map(sibling, "abc", contents))
    for count in (1, 2, 3):
        for chosen in combinations(wheels, count):
            cache.get(chosen)
    assert forgotten == []


@pytest.mark.parametrize("file", ["__init__.py", "a.py"])
def test_edit_beside_other_wheels_of_the_folder_reaches_no_new_environment(
    tmp_path, sibling, wheel, file
):
    cache, wheels = make_cache(tmp_path), [sibling("a"), sibling("b")]
    (cache.get(wheels).site_packages / "family" / file).write_text("edited in place")
    assert (cache.get([*wheels, wheel()]).site_packages / "family" / file).read_text() == ""
