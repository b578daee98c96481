"""Rewrites the job's own code as it is loaded, so that its calls pass through the tracer.

Python's profile hook would give no arguments for a C function and see no operator, would slow the
package's own code, and may be wanted by the job. Nothing that is rewritten reaches the disk.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .calls import Tracer
from .names import STANDARD_LIBRARY, is_installed

_TRACER = "_wheelbisect_"
_HOOKS = ("callee", "operate", "assign", "attribute", "iterate", "importing")
_OTHERS = (STANDARD_LIBRARY, str(Path(__file__).parents[1]))
_COMPILED = re.compile(r"jit|vectorize|stencil|cfunc|kernel")  # these decorators read bytecode
# Each operator's name in the `operator` module, and its sign.
OPERATORS: dict[type, tuple[str, str]] = {
    ast.Add: ("add", "+"),
    ast.Sub: ("sub", "-"),
    ast.Mult: ("mul", "*"),
    ast.Div: ("truediv", "/"),
    ast.FloorDiv: ("floordiv", "//"),
    ast.Mod: ("mod", "%"),
    ast.Pow: ("pow", "**"),
    ast.MatMult: ("matmul", "@"),
    ast.BitXor: ("xor", "^"),
    ast.BitAnd: ("and_", "&"),
    ast.BitOr: ("or_", "|"),
    ast.Eq: ("eq", "=="),
    ast.NotEq: ("ne", "!="),
    ast.Lt: ("lt", "<"),
    ast.LtE: ("le", "<="),
    ast.Gt: ("gt", ">"),
    ast.GtE: ("ge", ">="),
}


def is_own(file: str) -> bool:
    """Whether the file is the job's own code."""
    return file.endswith(".py") and not is_installed(file) and not file.startswith(_OTHERS)


def instrument(tracer: Tracer) -> None:
    """Rewrites the job's modules from now on. Any that a fork server imported are loaded again."""
    # A module, since torch.compile refuses an unknown built-in name.
    hooks = ModuleType(_TRACER)
    sys.modules[_TRACER] = hooks
    vars(hooks).update({name: getattr(tracer, name) for name in _HOOKS})
    get_code = SourceFileLoader.get_code

    def own_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not is_own(loader.path):
            return get_code(loader, name)
        return compile_traced(loader.get_data(loader.path), loader.path)

    SourceFileLoader.get_code = own_code  # type: ignore[method-assign,assignment]
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if getattr(type(module), "__dict__", None) else None
        if name != "__main__" and isinstance(file, str) and is_own(file):
            del sys.modules[name]
    # pytest would load its own compiled copies of the tests.
    os.environ["PYTEST_ADDOPTS"] = f"{os.environ.get('PYTEST_ADDOPTS', '')} --assert=plain"


def instrument_main() -> None:
    """Rewrites the main script, and runs it from an audit event before Python compiles it."""

    def run(event: str, arguments: tuple[Any, ...]) -> None:
        names = vars(sys.modules["__main__"])
        if event == "cpython.run_command":
            code = compile_traced(arguments[0], "<string>")
        elif event == "cpython.run_file" and is_own(os.fsdecode(arguments[0])):
            file = os.fsdecode(arguments[0])
            code = compile_traced(Path(file).read_bytes(), file)
            names["__file__"] = file
        else:
            return
        exec(code, names)
        raise SystemExit

    run.__cantrace__ = True  # type: ignore[attr-defined]
    sys.addaudithook(run)


def compile_traced(source: str | bytes, file: str) -> CodeType:
    tree = _Rewriter().visit(ast.parse(source, file))
    position = 0
    while position < len(tree.body) and _must_stay_first(tree.body[position]):
        position += 1
    tree.body.insert(position, ast.Import([ast.alias(_TRACER)]))
    return compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)


def _must_stay_first(statement: ast.stmt) -> bool:
    """Whether it may be a docstring or a `__future__` import, which no import can precede."""
    is_future = getattr(statement, "module", "") == "__future__"
    return is_future or type(getattr(statement, "value", None)) is ast.Constant


def _ask(node: ast.AST, method: str, *arguments: ast.expr | str) -> ast.Call:
    """A call of one of the tracer's methods, at the position of `node`."""
    given = [ast.Constant(each) if isinstance(each, str) else each for each in arguments]
    function = ast.Attribute(ast.Name(_TRACER, ast.Load()), method, ast.Load())
    return ast.copy_location(ast.Call(function, list(given), []), node)


class _Rewriter(ast.NodeTransformer):
    """Turns calls, operators, attribute reads, loops and imports into calls of the tracer."""

    def visit(self, node: ast.AST) -> Any:
        """Skips annotations, which may be read back as text, and patterns, which allow no call."""
        decorators = " ".join(map(ast.unparse, getattr(node, "decorator_list", ())))
        if _COMPILED.search(decorators) or isinstance(node, getattr(ast, "pattern", ())):
            return node
        kept = {key: vars(node)[key] for key in ("annotation", "returns") if vars(node).get(key)}
        vars(node).update(dict.fromkeys(kept))
        rewritten = super().visit(node)
        vars(node).update(kept)
        return rewritten

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = node.func
        node.func = ast.Constant(None)  # so that only the arguments are visited
        self.generic_visit(node)
        is_method = isinstance(function, ast.Attribute)  # looking one up is no call of its own
        found: Any = self.generic_visit(function) if is_method else self.visit(function)
        node.func = _ask(function, "callee", found)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return self._operate(node, node.op, node.left, node.right)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1:  # a chain, such as a < b < c
            return node
        return self._operate(node, node.ops[0], node.left, *node.comparators)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        return _ask(node, "operate", "getitem", node.value, node.slice)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        target = node.targets[0]
        if len(node.targets) > 1 or not isinstance(target, ast.Subscript):
            return node
        call = _ask(node, "assign", node.value, target.value, target.slice)
        return ast.copy_location(ast.Expr(call), node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or node.attr.startswith("_"):
            return node
        return _ask(node, "attribute", node.value, node.attr)

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if not getattr(node, "is_async", False):
            node.iter = _ask(node.iter, "iterate", node.iter)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        return self.visit_For(node)

    def visit_Import(self, node: ast.Import) -> list[ast.AST]:
        alone = (ast.copy_location(ast.Import([alias]), node) for alias in node.names)
        return [self._importing(each, each.names[0].name) for each in alone]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.level or node.module == "__future__":
            return node
        return self._importing(node, node.module or "")

    def _importing(self, node: ast.stmt, module: str) -> ast.AST:
        item = ast.withitem(_ask(node, "importing", module), None)
        return ast.copy_location(ast.With([item], [node]), node)

    def _operate(self, node: ast.expr, sign: ast.AST, *operands: ast.expr) -> ast.AST:
        known = OPERATORS.get(type(sign))
        return _ask(node, "operate", known[0], *operands) if known else node
