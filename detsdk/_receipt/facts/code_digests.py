"""Digests of a source's definitions, which comments, layout and Python's version do not change."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator, Mapping, Sequence

from xxhash import xxh3_64_hexdigest

from detsdk._receipt.facts import TOP_LEVEL
from detsdk._receipt.facts.secrecy import is_secret_name, without_secrets

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_IDLE_FIELDS = {"ctx", "kind", "type_comment", "type_params", "annotation", "returns", "simple"}
#: Options of lock() that differ between two runs that are to be compared.
_IDLE_KEYWORDS = ("receipt", "renamed")


def digest_of(text: object) -> str:
    """A short digest of plain values."""
    return xxh3_64_hexdigest(ascii(text).encode())[:8]


def parsed(source: str | bytes) -> ast.Module | None:
    """A source's tree, or None if it is no Python. Importing it has given its warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError):
            return None


def parts_of(body: Sequence[ast.stmt], owner: str = "") -> dict[str, str]:
    """The digest of each function, class and assigned name, and of the rest of a body."""
    shapes: dict[str, list[object]] = {}
    parts: dict[str, str] = {}
    rest: list[object] = []
    prefix = owner and f"{owner}."
    for node in _effective(body):
        if isinstance(node, _FUNCTIONS):
            shapes.setdefault(prefix + node.name, []).append(_function_shape(node))
        elif isinstance(node, ast.ClassDef):
            parts.update(parts_of(node.body, name := prefix + node.name))
            head = [node.bases, node.keywords, node.decorator_list]
            shapes.setdefault(name, []).append([_shape(head, {}), parts.pop(name, None)])
        elif not owner and (target := _assigned_name(node)):
            shapes.setdefault(f"{target} =", []).append(_shape(node, {}))
            if len(shapes[f"{target} ="]) > 1 or any(
                isinstance(e, ast.Call) for e in ast.walk(node)
            ):
                rest.append(target)  # its place matters, as that of a draw does
        elif not isinstance(node, _IMPORTS):
            rest.append(_shape(node, {}))
    parts.update({name: digest_of(each) for name, each in shapes.items()})
    if imports := sorted(filter(None, map(_imported, body))):
        parts[f"{prefix}<imports>"] = digest_of(imports)
    return {**parts, owner or TOP_LEVEL: digest_of(rest)} if rest else parts


def _effective(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """All but docstrings and `pass`."""
    for node in body:
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not (is_text or isinstance(node, ast.Pass)):
            yield node


def _imported(node: ast.stmt) -> str:
    """What an import binds. A plain `import name` can change nothing by itself."""
    if not isinstance(node, _IMPORTS):
        return ""
    module = getattr(node, "module", None)
    return " ".join(
        sorted(f"{module}.{e.name}:{e.asname}" for e in node.names if module or e.asname)
    )


def _assigned_name(node: object) -> str | None:
    targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
    is_simple = not isinstance(node, ast.Delete) and len(targets) == 1
    return getattr(targets[0], "id", None) if is_simple else None


def _function_shape(node: ast.FunctionDef | ast.AsyncFunctionDef) -> object:
    """It has numbers for its local variables, and lacks its own name."""
    inside = list(ast.walk(node))
    shared = {each.arg for each in inside if isinstance(each, ast.arg)}
    shared.update(*(e.names for e in inside if isinstance(e, (ast.Global, ast.Nonlocal))))
    stored = [e for e in inside if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store)]
    own = dict.fromkeys(each.id for each in stored if each.id not in shared)
    numbers = {name: number for number, name in enumerate(own)}
    return _shape([node.args, node.body, node.decorator_list], numbers)


def _shape(node: object, numbers: Mapping[str, int], *, is_secret: bool = False) -> object:
    """A tree as nested lists, without the fields that only some Pythons have."""
    if isinstance(node, list):
        kept = (e for e in _effective(node) if getattr(e, "arg", None) not in _IDLE_KEYWORDS)
        return [_shape(each, numbers, is_secret=is_secret) for each in kept]
    if isinstance(node, ast.Constant):
        if not isinstance(node.value, str):
            return ascii(node.value)
        may_hold_one = "@" in node.value or "=" in node.value
        return [is_secret or (without_secrets(node.value) if may_hold_one else node.value)]
    if isinstance(node, ast.Name):
        return numbers.get(node.id, node.id)
    if isinstance(node, ast.JoinedStr):  # some Pythons add empty pieces
        node = ast.JoinedStr([each for each in node.values if getattr(each, "value", 0) != ""])
    if isinstance(node, ast.AnnAssign) and node.value and isinstance(node.target, ast.Name):
        node = ast.Assign([node.target], node.value)
    if not isinstance(node, ast.AST):
        return node
    is_secret = is_secret or any(map(is_secret_name, _names_given(node)))
    fields = (each for each in ast.iter_fields(node) if each[0] not in _IDLE_FIELDS)
    shapes = ((field, _shape(value, numbers, is_secret=is_secret)) for field, value in fields)
    return [type(node).__name__, *(each for each in shapes if each[1] not in (None, []))]


def _names_given(node: ast.AST) -> Iterator[str]:
    """What a keyword or an assignment calls its value."""
    if isinstance(node, ast.keyword):
        yield node.arg or ""
    for target in node.targets if isinstance(node, ast.Assign) else ():
        key = getattr(getattr(target, "slice", None), "value", "")
        yield str(
            getattr(target, "id", None) or getattr(target, "attr", key if type(key) is str else "")
        )


def variables_in(tree: ast.AST) -> Iterator[str]:
    """The environment variables that a source reads by their names."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            source, key = node.value, node.slice
        elif isinstance(node, ast.Call) and node.args:
            is_get = isinstance(node.func, ast.Attribute) and node.func.attr == "get"
            source, key = getattr(node.func, "value") if is_get else node.func, node.args[0]  # noqa: B009
        elif isinstance(node, ast.Compare):
            source, key = node.comparators[0], node.left
        else:
            continue
        is_read = getattr(source, "attr", getattr(source, "id", None)) in ("environ", "getenv")
        if is_read and isinstance(key, ast.Constant) and isinstance(key.value, str):
            yield key.value
