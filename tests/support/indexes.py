"""Indexes that hold packages of the same names, and the files that choose between them."""

import io
import tarfile

from tests.support.wheels import write_wheel

LOGIN = "me:s3cret-word"
BACKEND = """
import zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    stem = "{name}-{version}"
    with zipfile.ZipFile(f"{{folder}}/{{stem}}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("{name}.py", "OK = True")
        about = "Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
        wheel.writestr(f"{{stem}}.dist-info/METADATA", about)
        wheel.writestr(f"{{stem}}.dist-info/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
        wheel.writestr(f"{{stem}}.dist-info/RECORD", "")
    return f"{{stem}}-py3-none-any.whl"
"""
BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def release(folder, name, version, ok=True, requires=()):
    return write_wheel(folder, name, version, {f"{name}.py": f"OK = {ok}\n"}, requires)


def stranger(folder, name, *versions):
    """Whatever imports one of these, or follows its requirements, fails."""
    for version in versions:
        files = {f"{name}.py": "raise SystemExit('a stranger')\n"}
        write_wheel(folder, name, version, files, ["lure"])
    write_wheel(folder, "lure", "1.0")


def write_sdist(folder, name, version):
    files = {"pyproject.toml": BUILD_SYSTEM, "backend.py": BACKEND.format(**locals())}
    folder.mkdir(exist_ok=True)
    with tarfile.open(folder / f"{name}-{version}.tar.gz", "w:gz") as archive:
        for file, text in files.items():
            member = tarfile.TarInfo(f"{name}-{version}/{file}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


def static_index(folder):
    """An index of pages beside a folder of wheels and source archives."""
    root = folder.with_name(f"{folder.name}-simple")
    for file in folder.iterdir():
        page = root / file.name.split("-")[0] / "index.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        with page.open("a") as out:
            out.write(f'<a href="{file.as_uri()}">{file.name}</a>')
    return root.as_uri()


def without_login(url):
    return url.replace(f"{LOGIN}@", "")


def lock_text(kind, packages):
    """`packages` has each one's version, and its index or None for the default one."""
    lines = {
        "uv": ["version = 1", 'requires-python = ">=3.9"'],
        "pylock": ['lock-version = "1.0"', 'created-by = "test"'],
        "poetry": [],
    }[kind]
    for name, (version, index) in packages.items():
        lines.append("[[packages]]" if kind == "pylock" else "[[package]]")
        lines += [f'name = "{name}"', f'version = "{version}"']
        if kind == "pylock":  # which must name a file
            lines.append(f'sdist = {{ path = "{name}-{version}.tar.gz", hashes.sha256 = "0" }}')
        if kind == "uv":
            lines.append(f'source = {{ registry = "{index or "https://pypi.org/simple"}" }}')
        elif index and kind == "pylock":
            lines.append(f'index = "{index}"')
        elif index:
            lines.append(f'source = {{ type = "legacy", url = "{index}", reference = "own" }}')
    if kind == "uv":
        needs = ", ".join(f'{{ name = "{name}" }}' for name in packages)
        lines += ["[[package]]", 'name = "project"', 'version = "0"', 'source = { virtual = "." }']
        lines.append(f"dependencies = [{needs}]")
    if kind == "poetry":
        lines += ["[metadata]", 'content-hash = "0"']
    return "\n".join(lines) + "\n"


def job(*modules):
    checks = "; ".join(f"import {name}; assert {name}.OK" for name in modules)
    return "--pass-fail", "--", "python", "-c", checks


def steps(result):
    return [(f["package"], f["before"], f["after"], f["untested"]) for f in result["findings"]]
