"""Keeps two hard-to-read idioms out of the source. Write an `if` statement instead."""

import ast
from collections.abc import Iterator

import pytest

from tests.support.tool import CHECKOUT

NESTED = "a nested conditional expression"
MULTIPLIED = "a literal multiplied by a condition"


def is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):  # "-" * 2 * is_wide
        return is_literal(node.left) or is_literal(node.right)
    return isinstance(node, ast.JoinedStr | ast.List | ast.Tuple)


def is_condition(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
            return True
        case ast.Call(func=ast.Name(id="bool")):
            return True
        case ast.Call(func=function):
            return is_condition(function)
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name.lstrip("_").startswith(("is_", "has_"))
    return False


def is_nested_conditional(node: ast.AST) -> bool:
    if not isinstance(node, ast.IfExp):
        return False
    return any(isinstance(inner, ast.IfExp) and inner is not node for inner in ast.walk(node))


def is_multiplied_literal(node: ast.AST) -> bool:
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Mult):
        return False
    if is_literal(node.left):
        return is_condition(node.right)
    return is_literal(node.right) and is_condition(node.left)


def problems(source: str, file: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source, file)):
        if is_nested_conditional(node):
            yield f"{file}:{node.lineno}: {NESTED}"
        elif is_multiplied_literal(node):
            yield f"{file}:{node.lineno}: {MULTIPLIED}"


@pytest.mark.parametrize("folder", ["wheelbisect", "workloads", "action"])
def test_the_source_is_plain(folder):
    files = sorted((CHECKOUT / folder).rglob("*.py"))
    assert files
    found = []
    for file in files:
        name = file.relative_to(CHECKOUT).as_posix()
        found += problems(file.read_text(encoding="utf-8"), name)
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "a if b else c if d else e",
        "(a if b else c) if d else e",
        "a if (b if c else d) else e",
        "f(a if b else c) if d else e",
        "f'{a if b else c}' if d else e",
    ],
)
def test_a_nested_conditional_is_named_by_file_and_line(source):
    assert list(problems(f"\n{source}", "x.py")) == [f"x.py:2: {NESTED}"]


@pytest.mark.parametrize("literal", ["'s'", "f'{a}'", "[a]", "(a,)", "'-' * 2"])
@pytest.mark.parametrize(
    "condition",
    ["bool(b)", "b > 1", "not b", "b and c", "is_b", "has_b", "b.is_c", "b._has_c", "b.is_c()"],
)
def test_a_multiplied_literal_is_named_by_file_and_line(literal, condition):
    for source in (f"({literal}) * ({condition})", f"({condition}) * ({literal})"):
        assert list(problems(f"\n{source}", "x.py")) == [f"x.py:2: {MULTIPLIED}"]


@pytest.mark.parametrize(
    "source",
    ["a if b else c", "f(a if b else c, d if e else g)", "' ' * width", "[0] * len(a)", "a * b"],
)
def test_plain_code_passes(source):
    assert not list(problems(source, "x.py"))
