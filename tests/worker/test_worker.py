import ast
import sys
from pathlib import Path

import pytest

from wheelbisect import worker


@pytest.mark.parametrize("path", sorted(Path(worker.__file__).parent.rglob("*.py")), ids=str)
def test_needs_only_the_standard_library_of_python_39(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    allowed = set(sys.stdlib_module_names)
    if path.name == "pytest_adapter.py":
        allowed.add("pytest")
    if path.parent.name in ("replay", "recording"):
        allowed.add("torch")
    assert {name.partition(".")[0] for name in names} <= allowed
