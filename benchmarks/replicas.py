"""Copies a cuDNN wheel under other fourth version parts, to make a range with a known answer.

    python benchmarks/replicas.py WHEEL DEST VERSION...

A replica holds the very same libraries, so it must keep the first three parts of the version.
"""

import re
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def replicate(wheel: Path, dest: Path, version: str) -> Path:
    name, original, tags = wheel.name.split("-", 2)
    old_info, new_info = (f"{name}-{each}.dist-info" for each in (original, version))
    replica = dest / f"{name}-{version}-{tags}"
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(replica, "w") as target:
        for member in source.namelist():
            if member.startswith(old_info):
                text = source.read(member).decode().replace(old_info, new_info)
                text = re.sub(r"(?m)^Version: .*$", f"Version: {version}", text, count=1)
                target.writestr(member.replace(old_info, new_info), text)
            else:
                with source.open(member) as data, target.open(member, "w") as copy:
                    shutil.copyfileobj(data, copy, 1 << 22)
    return replica


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    wheel, dest = Path(sys.argv[1]), Path(sys.argv[2])
    dest.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        for replica in pool.map(lambda version: replicate(wheel, dest, version), sys.argv[3:]):
            print(replica)


if __name__ == "__main__":
    main()
