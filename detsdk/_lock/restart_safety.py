"""Proving from a script's source that nothing has happened before its lock."""

from __future__ import annotations

import sys

from detsdk._python.modules import is_stdlib_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import ModuleType
else:
    import _ast as ast  # the node classes, without the imports that `ast` brings

_IMPORTS_WITH_OUTPUT = {"this", "antigravity", "__hello__", "__phello__"}
_HARMLESS_CALLS = {"int", "bool", "str", "len", "os.getenv", "os.environ.get"}


def lock_comes_first(main: ModuleType) -> bool:
    # `python -m a.b.c` has run a/__init__.py and a/b/__init__.py, and would run them again.
    package = main.__package__ or ""
    while package:
        statements = _statements(sys.modules.get(package))
        if statements is None or not all(map(_is_inert, statements)):
            return False
        package = package.rpartition(".")[0]
    return _starts_with_lock(_statements(main) or [])


def _statements(module: ModuleType | None) -> list[ast.stmt] | None:
    """None if the source cannot be had."""
    path = getattr(module, "__file__", None)
    if path is None:
        return None if module is None else []  # a namespace package runs nothing
    try:
        with open(path, "rb") as file:
            tree: ast.Module = compile(
                file.read(), path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True
            )  # type: ignore[assignment]
        return list(tree.body)
    except (OSError, SyntaxError, ValueError):
        return None


def _starts_with_lock(statements: list[ast.stmt]) -> bool:
    names: dict[str, str] = {}
    for statement in statements:
        for local_name, target in _imports(statement):
            if target == "detsdk.auto":
                return True
            if not _is_inert_module(target):
                return False
            names[local_name] = target
        if not _is_inert(statement):
            return _begins_with_lock_call(statement, names)
    return False


def _imports(statement: ast.stmt) -> list[tuple[str, str]]:
    if isinstance(statement, ast.Import):
        return [(alias.asname or alias.name, alias.name) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        source = "." * statement.level + (statement.module or "")
        return [(alias.asname or alias.name, f"{source}.{alias.name}") for alias in statement.names]
    return []


def _is_inert(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    imports = _imports(statement)
    return bool(imports) and all(_is_inert_module(target) for _, target in imports)


def _is_inert_module(name: str) -> bool:
    top = name.partition(".")[0]
    if top == "detsdk":
        return True
    if top in _IMPORTS_WITH_OUTPUT or top not in vars(sys).get("stdlib_module_names", ()):
        return False
    path = getattr(sys.modules.get(top), "__file__", None)
    return path is None or is_stdlib_file(path)  # the user may have a module of the same name


def _begins_with_lock_call(statement: ast.stmt, names: dict[str, str]) -> bool:
    node: ast.expr | None = None
    if isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign)):
        node = statement.value
    elif isinstance(statement, ast.With):
        node = statement.items[0].context_expr
    elif isinstance(statement, ast.Assert):
        node = statement.test
    # Descend to what is evaluated first, as in `print(detsdk.lock(1).ok)`.
    while isinstance(node, (ast.Call, ast.Attribute)):
        if isinstance(node, ast.Attribute):
            node = node.value
        elif _callee(node, names) == "detsdk.lock":
            calls = [each for each in _nodes(node) if isinstance(each, ast.Call)]
            return all(_callee(call, names) in _HARMLESS_CALLS for call in calls[1:]) and not any(
                isinstance(each, (ast.Starred, ast.comprehension)) for each in _nodes(node)
            )
        else:
            node = node.args[0] if isinstance(node.func, ast.Name) and node.args else node.func
    return False


def _callee(call: ast.Call, names: dict[str, str]) -> str:
    node, rest = call.func, ""
    while isinstance(node, ast.Attribute):
        rest = f".{node.attr}{rest}"
        node = node.value
    return names.get(node.id, node.id) + rest if isinstance(node, ast.Name) else ""


def _nodes(value: object) -> list[ast.AST]:
    """A node, and then all that are inside it."""
    if isinstance(value, ast.AST):
        return [value, *_nodes([getattr(value, name, None) for name in value._fields])]
    return [node for each in value for node in _nodes(each)] if isinstance(value, list) else []
