"""Small real wheels, with made-up contents."""

import marshal
import zipfile
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash

# A release of `slug` sleeps for as long as its wheel says, or does what its code says.
FAST, SLOW = 0.002, 0.02
WORKLOAD = "import slug\n\ndef bench_work():\n    return slug.work\n"


def write_wheel(folder, name, version, files=None, requires=(), tag="py3-none-any", extra=""):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{extra}"
    members = {
        **(files or {}),
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = f"{stem}.dist-info/RECORD"
    members[record] = (
        "".join(
            f"{member},,{len(content.encode() if isinstance(content, str) else content)}\n"
            for member, content in members.items()
        )
        + f"{record},,\n"
    )
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in members.items():
            wheel.writestr(member, content)
    return path


def write_slugs(folder, behaviours, name="slug"):
    """Releases 1.0, 1.1, ...: each sleeps for so many seconds, or runs a statement."""
    for minor, behaviour in enumerate(behaviours):
        if behaviour == "uninstallable":
            write_wheel(folder, name, f"1.{minor}", requires=["no-such-package"])
            continue
        body = behaviour if isinstance(behaviour, str) else f"time.sleep({behaviour})"
        source = f"import os, time\nMINOR = {minor}\n\ndef work():\n    {body}\n"
        write_wheel(folder, name, f"1.{minor}", with_bytecode(f"{name}.py", source))


def with_bytecode(file, source):
    """A worker that had to compile its imports is started again, in each new environment."""
    checked_by_hash = MAGIC_NUMBER + b"\3\0\0\0" + source_hash(source.encode())
    code = marshal.dumps(compile(source, file, "exec"))
    return {file: source, cache_from_source(file): checked_by_hash + code}


def write_torch(folder, version, cudnn, cuda="12.4", files=None, tag="py3-none-any"):
    """Metadata in the shape of torch's, with the wheel of the CUDA runtime that it requires."""
    major = cuda.split(".")[0]
    runtime = "nvidia-cuda-runtime-cu12" if major == "12" else "nvidia-cuda-runtime"
    write_wheel(folder, runtime, f"{cuda}.1")
    pins = [f"nvidia-cudnn-cu{major}=={cudnn}", f"{runtime}=={cuda}.1"]
    requires = [f'{pin}; platform_system == "Linux"' for pin in pins]
    write_wheel(folder, "torch", version, files, requires, tag)


def write_dated_index(wheels, days):
    """An index beside a folder of wheels. `days` has the upload day of each `name-version`."""
    pages = {}
    for wheel in wheels.glob("*.whl"):
        name, version, *_ = wheel.name.split("-")
        time = f"{days[f'{name}-{version}']}T12:00:00Z"
        link = f'<a href="{wheel.as_uri()}" data-upload-time="{time}">{wheel.name}</a>'
        pages[name] = pages.get(name, "") + link
    for name, page in pages.items():
        (folder := wheels.with_name("simple") / name).mkdir(parents=True, exist_ok=True)
        (folder / "index.html").write_text(page)
    return wheels.with_name("simple").as_uri()
