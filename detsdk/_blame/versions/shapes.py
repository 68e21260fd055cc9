"""A program's statements as shapes: what they compute, without layout or its own names."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Literal, NamedTuple, Union

from detsdk._blame.trace import Location

#: A syntax tree as nested tuples, each of which begins with its node's type.
Shape = Union[str, tuple[Any, ...]]
#: The shape of any name that the program has chosen.
NAME = "_"
#: An "inert" statement only gives something a name, and "several" share a line.
Role = Literal["plain", "several", "inert", "branch", "loop"]

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_INERT = (*_SCOPES, ast.Import, ast.ImportFrom, ast.Pass, ast.Global, ast.Nonlocal, ast.Delete)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_IGNORED = ("ctx", "annotation", "returns", "type_comment", "kind", "simple")


@dataclass(eq=False)
class Statement:
    """The statements that begin on one line, without their blocks."""

    place: Location
    last_line: int
    #: The innermost function or class, and the names that can be used there.
    function: str
    visible: frozenset[str]
    loop: Statement | None
    role: Role
    shape: Shape = ()
    #: What each `NAME` of the shape stands for, and the variables that it assigns.
    names: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)


class _Bindings(NamedTuple):
    """What a file's names stand for."""

    #: The full name of what each import of a library has bound.
    imported: Mapping[str, str]
    #: The attributes that either version defines.
    attributes: frozenset[str]


class Version:
    """The statements of one version of a program."""

    def __init__(self, sources: Mapping[str, Sequence[str]]) -> None:
        self.sources = sources
        self._trees = {file: tree for file in sources if (tree := _parsed(sources[file]))}
        nodes = [node for tree in self._trees.values() for node in ast.walk(tree)]
        self.classes = {each.name for each in nodes if isinstance(each, ast.ClassDef)}
        #: What can follow a dot, of all that the program defines.
        self.attributes = frozenset(name for each in nodes for name in _attributes(each))
        self.parameters = frozenset(each.arg for each in nodes if isinstance(each, ast.arg))
        #: How often each word occurs in a name or a string.
        self.words = Counter(word for each in nodes for word in _words(each))
        self.words.update(word for file in sources for word in words_in(file))
        self.statements: list[Statement] = []
        self.by_place: dict[Location, Statement] = {}

    def read(self, other: Version) -> None:
        """Find the statements, whose shapes depend on what the other version defines too."""
        own = {part for file in self.sources for part in PurePath(file).with_suffix("").parts}
        for file, tree in self._trees.items():
            imported = dict(each for node in ast.walk(tree) for each in _imports(node, own))
            bindings = _Bindings(imported, self.attributes | other.attributes)
            visible = frozenset(_bound(tree)).difference(imported)
            top = Statement(Location(file, 0), 0, "", visible, None, "inert")
            self._add(tree.body, top, None, bindings)

    def _add(
        self, body: list[Any], scope: Statement, loop: Statement | None, bindings: _Bindings
    ) -> None:
        for node in body:
            place, blocks = scope.place._replace(line=node.lineno), list(_blocks(node))
            starts = [block[0].lineno for _, block in blocks]
            last = max(node.lineno, min(starts) - 1) if starts else node.end_lineno
            if (statement := self.by_place.get(place)) is None:
                statement = Statement(place, last, scope.function, scope.visible, loop, _role(node))
                self.statements.append(statement)
            else:
                statement.role = "several"
            shape = _Shaper(statement, bindings).of_statement(node)
            statement.shape = ("Line", statement.shape, shape) if statement.shape else shape
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            for line in range(first, last + 1):
                self.by_place[place._replace(line=line)] = statement
            inner, around = scope, loop
            if isinstance(node, _SCOPES):
                visible = scope.visible.union(_bound(node))
                inner, around = Statement(place, 0, node.name, visible, None, "inert"), None
            for part, block in blocks:
                is_repeated = statement.role == "loop" and part == "body"
                self._add(block, inner, statement if is_repeated else around, bindings)

    def text_of(self, statement: Statement) -> str:
        """The statement as it is written, on one line."""
        lines = self.sources[statement.place.file][statement.place.line - 1 : statement.last_line]
        return " ".join(filter(None, (each.strip() for each in lines if each.strip()[:1] != "#")))


def _parsed(lines: Sequence[str]) -> ast.Module | None:
    try:
        return ast.parse("\n".join(lines))
    except (SyntaxError, ValueError, RecursionError):  # it was written for a newer Python
        return None


def words_in(text: str) -> list[str]:
    """The parts of a text that could be names, and the words in those."""
    return re.findall(r"\w+", text) + re.findall(r"[^\W\d_]+", text)


def _words(node: ast.AST) -> Iterator[str]:
    for name, value in ast.iter_fields(node):
        yield from words_in(value) if isinstance(value, str) and name != "kind" else ()


def _blocks(node: Any) -> Iterator[tuple[str, list[Any]]]:
    for name in _BLOCKS:
        parts = getattr(node, name, [])
        if name in ("handlers", "cases"):
            yield from ((name, each.body) for each in parts)
        elif parts:
            yield name, parts


def _role(node: Any) -> Role:
    if isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
        return "loop"
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
    if is_text or is_guard or isinstance(node, _INERT):
        return "inert"
    return "branch" if isinstance(node, ast.If) or hasattr(node, "cases") else "plain"


def _bound(scope: ast.AST) -> Iterator[str]:
    """The names that a module, class or function binds."""
    waiting = list(ast.iter_child_nodes(scope))
    while waiting:
        node = waiting.pop()
        if isinstance(node, _SCOPES):
            yield node.name
            continue
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        waiting += ast.iter_child_nodes(node)


def _attributes(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
        yield node.attr
    elif isinstance(node, (ast.Module, ast.ClassDef)):
        imports = {each for each in ast.walk(node) if isinstance(each, ast.alias)}
        yield from set(_bound(node)) - {each.asname or each.name for each in imports}


def _imports(node: ast.AST, own: set[str]) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for each in node.names:
            name = each.name if each.asname else each.name.partition(".")[0]
            if (prefix + name).partition(".")[0] not in own:
                yield each.asname or name, prefix + name


class _Shaper:
    """Makes shapes, and adds the names that they leave out to a statement."""

    def __init__(self, statement: Statement, bindings: _Bindings) -> None:
        self._statement, self._names, self._bindings = statement, statement.names, bindings

    def of_statement(self, node: Any) -> Shape:
        """A value has one shape whether it is assigned to variables, returned or dropped."""
        if isinstance(node, (ast.Assign, ast.AnnAssign)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            value, before = self._of(node.value), len(self._names)
            shapes = tuple(self._of(each) for each in targets)
            if leaves_of(("", *shapes)) or "Subscript" in str(shapes):
                return "Assign", value, *shapes
            self._statement.targets += self._names[before:]
            del self._names[before:]
            return "Value", value
        if isinstance(node, (ast.Return, ast.Expr)):
            return "Value", self._of(node.value)
        if isinstance(node, (ast.AugAssign, ast.For)):
            inside = ast.walk(node.target)
            self._statement.targets += [each.id for each in inside if isinstance(each, ast.Name)]
        if isinstance(node, _SCOPES):
            self._names.append(node.name)
        return self._of(node, (*_BLOCKS, "name"))

    def _of(self, node: Any, left_out: Sequence[str] = ()) -> Shape:
        if isinstance(node, list):
            return "", *map(self._of, node)
        if isinstance(node, ast.arg):
            self._names.append(f"={node.arg}")
            return NAME
        if isinstance(node, ast.Name):
            return self._of_name(node.id)
        if isinstance(node, ast.Attribute):
            return self._of_attribute(self._of(node.value), node.attr)
        if isinstance(node, ast.Call):
            return self._of_call(node)
        if isinstance(node, (ast.operator, ast.unaryop, ast.cmpop, ast.boolop)):
            return type(node).__name__
        if isinstance(node, ast.Constant):
            return repr(node.value)
        if not isinstance(node, ast.AST):
            return () if node is None else str(node)
        names = (name for name in node._fields if name not in (*left_out, *_IGNORED))
        return type(node).__name__, *(self._of(getattr(node, name, None)) for name in names)

    def _of_name(self, name: str) -> Shape:
        if name not in self._statement.visible:
            return self._bindings.imported.get(name, name)
        self._names.append(name)
        return NAME

    def _of_attribute(self, owner: Shape, name: str) -> Shape:
        if owner == NAME and name in self._bindings.attributes:
            self._names[-1] += f".{name}"
            return NAME
        is_librarys = isinstance(owner, str) and owner != NAME
        return f"{owner}.{name}" if is_librarys else ("Attribute", owner, name)

    def _of_call(self, node: ast.Call) -> Shape:
        callee = self._of(node.func)
        parts = list(map(self._of, node.args))
        if callee == NAME:  # whose parameters have the program's names
            parts += (self._of(each.value) for each in node.keywords)
            self._names += (f"={each.arg}" for each in node.keywords)
        else:
            keywords = sorted(node.keywords, key=lambda each: each.arg or "")
            parts += (("keyword", f"{each.arg}=", self._of(each.value)) for each in keywords)
        return "Call", callee, *parts


def parts_of(shape: Shape) -> Iterator[Shape]:
    """A shape, and all that lie in it."""
    yield shape
    for part in shape[1:] if isinstance(shape, tuple) else ():
        yield from parts_of(part)


def leaves_of(shape: Shape) -> list[str]:
    """The constants, operators and libraries' names in a shape."""
    return [each for each in parts_of(shape) if isinstance(each, str) and each != NAME]


def is_literal(leaf: str) -> bool:
    """Whether a leaf is a number or a string."""
    return leaf[:1].isdigit() or leaf[:1] in ("'", '"')


def fits(pattern: Shape, shape: Shape) -> bool:
    """Whether they are one shape, if the program's variables and calls stand for anything."""
    if pattern == NAME or pattern[:2] == ("Call", NAME):
        return True
    if isinstance(pattern, str) or isinstance(shape, str):
        return pattern == shape
    is_alike = pattern[:1] == shape[:1] and len(pattern) == len(shape)
    return is_alike and all(map(fits, pattern[1:], shape[1:]))
