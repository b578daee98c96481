"""The loader path that makes an environment's own NVIDIA libraries the ones that run.

`libcudnn.so.9` is a shim. It opens its sub-libraries by name, trying `.so.9.x.y`, then `.so.9.x`,
then `.so.9`. Wheels ship only the last, so a system install, which has the first, wins from
anywhere on the search path. Links under the longer names, first on the path, close that gap.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.envs.environment import Environment

# A copy of the shim that auditwheel put into another wheel, such as ctranslate2's.
_BUNDLED_SHIM = re.compile(r"libcudnn-[0-9a-f]+\.so\.(\d+\.\d+\.\d+)")


def library_folders(environment: Environment, versions: Mapping[str, Version]) -> list[Path]:
    """What goes before the user's own entries on LD_LIBRARY_PATH."""
    folders = sorted(environment.site_packages.glob("nvidia/*/lib"))
    for package, files in environment.libraries.items():
        if nvidia.library_of(package) == "cudnn":
            shims = [versions[package], *bundled_shims(environment).values()]
            folders.insert(0, _link_folder(environment, files, shims))
    return folders


def bundled_shims(environment: Environment) -> dict[Path, Version]:
    """Each one's real file, and the version in its name."""
    return {
        file.resolve(): Version(match[1])
        for file in environment.site_packages.glob("*.libs/*")
        if (match := _BUNDLED_SHIM.fullmatch(file.name))
    }


def _link_folder(environment: Environment, files: list[Path], shims: list[Version]) -> Path:
    folder = environment.folder / "cudnn-links"
    folder.mkdir(exist_ok=True)
    for file in files:
        for shim in shims:
            if file.name.endswith(f".so.{shim.major}"):
                for suffix in (f".{shim.minor}.{shim.micro}", f".{shim.minor}"):
                    with suppress(FileExistsError):
                        (folder / (file.name + suffix)).symlink_to(file)
    return folder
