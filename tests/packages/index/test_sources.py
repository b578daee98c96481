import ast
import subprocess
import sys

import pytest

from wheelbisect.packages.index.sources import read_pip_settings, read_sources

PIP, UV, FLAG = (f"https://{name}.invalid/simple" for name in ("pip", "uv", "flag"))


@pytest.fixture
def uv_toml(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    return tmp_path / "uv.toml"


def test_pip_settings_apply_to_uv(tmp_path, monkeypatch):
    config = tmp_path / "pip.conf"
    config.write_text(f"[global]\nindex-url = {PIP}\nfind-links =\n  {tmp_path}\n  /gone\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    sources = read_sources({}, "uv")
    assert (sources.indexes, sources.find_links) == ((PIP,), (tmp_path.as_uri(),))


@pytest.mark.parametrize("own", ["own.conf", "absent.conf"])
def test_pips_files_are_read_as_pip_reads_them(tmp_path, monkeypatch, own):
    files = ["xdg/pip/pip.conf", ".pip/pip.conf", "config/pip/pip.conf", "own.conf"]
    for number, name in enumerate(files):
        lines = "".join(f"Test_{key} = {name}\r\n" for key in range(number, len(files)))
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"[global]\r\n{lines}")
    places = {"HOME": "", "XDG_CONFIG_DIRS": "xdg", "XDG_CONFIG_HOME": "config"}
    for variable, name in {**places, "PIP_CONFIG_FILE": own}.items():
        monkeypatch.setenv(variable, str(tmp_path / name))
    said = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    listed = dict(line.split("=", 1) for line in said.splitlines())
    for key in range(len(files)):
        assert read_pip_settings()[f"test-{key}"] == ast.literal_eval(listed[f"global.test-{key}"])


def test_flags_win_and_then_the_installers_own(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", PIP)
    monkeypatch.setenv("UV_DEFAULT_INDEX", UV)
    assert read_sources({}, "uv").indexes == (UV,)
    assert read_sources({}, "virtualenv").indexes == (PIP,)
    assert read_sources({"index-url": [FLAG]}, "uv").indexes == (FLAG,)
    assert read_sources({"no-index": ["true"]}, "uv").indexes == ()


def test_named_uv_index_gets_its_credentials_and_priority(uv_toml, monkeypatch):
    uv_toml.write_text(
        f'[[index]]\nname = "my-index"\nurl = "{UV}"\n'
        f'[[index]]\nurl = "{FLAG}"\nexplicit = true\n'
        f'[[index]]\nurl = "{PIP}"\ndefault = true\n'
    )
    monkeypatch.setenv("UV_INDEX_MY_INDEX_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_INDEX_PASSWORD", "p@ss")
    sources = read_sources({}, "uv")
    assert sources.indexes == ("https://me:p%40ss@uv.invalid/simple", PIP)
    assert sources.first_index_only


def test_uv_paths_are_relative_to_their_file(uv_toml):
    (uv_toml.parent / "wheels").mkdir()
    uv_toml.write_text('[pip]\nno-index = true\nfind-links = ["wheels"]\n')
    sources = read_sources({}, "virtualenv")
    assert (sources.indexes, sources.find_links) == ((), ((uv_toml.parent / "wheels").as_uri(),))
