"""The presets and built-in workloads that ship with the tool."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel holds them inside the package, a checkout beside it.
_ROOT = _PACKAGE if (_PACKAGE / "matrices").is_dir() else _PACKAGE.parent


def presets() -> dict[str, Path]:
    return _by_name("matrices", "*.toml")


def workloads() -> dict[str, Path]:
    return _by_name("workloads", "*.py")


def sweep_parts() -> dict[str, Path]:
    return _by_name("workloads/sweep", "*.jsonl")


def _by_name(folder: str, pattern: str) -> dict[str, Path]:
    return {path.stem.replace("_", "-"): path for path in sorted((_ROOT / folder).glob(pattern))}
