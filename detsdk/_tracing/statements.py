"""What each statement of a file reads and assigns, as far as its text tells."""

from __future__ import annotations

import ast
import linecache
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Union

_TIMING_CALLS = frozenset(
    {
        *("print", "write", "writerow", "dump", "dumps", "format", "join", "str", "repr", "dict"),
        *("debug", "info", "warning", "error", "log", "append", "round", "int", "float"),
        *("sum", "min", "max", "mean", "median", "len", "total_seconds", "items", "values"),
    }
)
_UNITS = (60, 1e3, 1e6, 1e9, 1e-3, 1e-6, 1e-9)
_SCOPES = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_PLAIN_INDEX = (
    *(ast.Name, ast.Constant, ast.Tuple, ast.Slice, ast.Attribute, ast.UnaryOp, ast.BinOp),
    *(ast.Load, ast.USub, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod),
)

#: An attribute's name, or an index. None is an index that cannot be worked out without effects.
Step = Union[str, ast.expr, None]


@dataclass(eq=False)
class Use:
    """A name with the attributes and indices that follow it."""

    text: str
    root: str
    steps: tuple[Step, ...]
    is_called: bool = False
    #: The call that it is a whole argument of.
    passed_to: Use | None = None
    #: None if it is not used as a time. Else the calls around it, which must be the user's own.
    timing: tuple[Use, ...] | None = None
    #: The strings that are written out as its arguments, if it is called.
    texts: tuple[str, ...] = ()
    #: The seconds that its digests have taken.
    cost: float = 0.0

    @property
    def last_name(self) -> str:
        """The name that it ends with, or "" after an index."""
        last = self.steps[-1] if self.steps else self.root
        return last if isinstance(last, str) else ""


@dataclass(eq=False)
class Statement:
    """A statement's text, as uses and targets."""

    line: int
    #: The same on another machine.
    number: int
    loop: Statement | None
    kind: type
    #: A call comes before its arguments.
    uses: list[Use] = field(default_factory=list)
    targets: list[Use] = field(default_factory=list)
    #: The names of methods that are called on something computed.
    other_calls: list[str] = field(default_factory=list)
    makes_set: bool = False
    #: In `x = f(...)`, the use of `f`.
    sole_call: Use | None = None
    #: The seconds that it has run for.
    spent: float = 0.0

    def is_in(self, loop: Statement) -> bool:
        """Whether it lies in that loop's body."""
        return self.loop is not None and (self.loop is loop or self.loop.is_in(loop))


@dataclass
class Source:
    """A file's statements, and its lambdas' bodies, by line."""

    by_line: dict[int, Statement] = field(default_factory=dict)
    lambdas: dict[int, Statement] = field(default_factory=dict)


def read(path: str) -> Source | None:
    """The statements of a file, or None if its text cannot be had."""
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError, RecursionError):  # such as a notebook's magics
        return None
    source, name = Source(), os.path.basename(path)
    _add(source, name, tree.body, None)
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            new = Statement(node.lineno, _number(f"{name} lambda", node), None, ast.Return)
            _Collector(source.lambdas.setdefault(node.lineno, new)).visit(node.body, ())
    return source if tree.body else None


def _number(name: str, node: Any) -> int:
    return zlib.crc32(os.fsencode(f"{name}:{node.lineno}"))


def _blocks(node: Any) -> Iterator[tuple[str, list[ast.stmt]]]:
    for name in "body", "orelse", "finalbody":
        yield name, getattr(node, name, [])
    for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        yield "", part.body


def _add(source: Source, name: str, body: list[Any], loop: Statement | None) -> None:
    for node in body:
        statement = source.by_line.get(node.lineno)
        if statement is None:
            statement = Statement(node.lineno, _number(name, node), loop, type(node))
        else:  # `for x in y: f(x)` on one line is one statement
            statement.kind, statement.sole_call = ast.Expr, None
        inner = [block[0].lineno for _, block in _blocks(node) if block]
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        last = max(node.lineno, min(inner) - 1) if inner else node.end_lineno or node.lineno
        source.by_line.update(dict.fromkeys(range(first, last + 1), statement))
        _Collector(statement).add(node)
        if statement.kind is ast.Assign and isinstance(node.value, ast.Call) and statement.targets:
            callee = ast.unparse(node.value.func)
            statement.sole_call = next((use for use in statement.uses if use.text == callee), None)
        is_loop = isinstance(node, (ast.For, ast.AsyncFor, ast.While))
        is_scope = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
        for part, block in _blocks(node):
            enclosing = statement if is_loop and part == "body" else None if is_scope else loop
            _add(source, name, block, enclosing)


class _Collector:
    """Adds the uses and targets in a syntax tree to a statement."""

    def __init__(self, statement: Statement) -> None:
        self._statement, self._hidden = statement, frozenset[str]()

    def add(self, node: Any) -> None:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            names = [each.asname or each.name for each in node.names]
            self._statement.targets += [Use(each, each, ()) for each in names]
        elif isinstance(node, ast.AugAssign):
            timing = () if isinstance(node.op, ast.Add) else None
            self._use(node.target, timing)
            self.visit(node.value, timing)
            self._target(node.target)
        else:
            for name, child in ast.iter_fields(node):
                for each in child if isinstance(child, list) else [child]:
                    if isinstance(each, (ast.expr, ast.withitem, ast.arguments)):
                        is_test = name in ("test", "subject")
                        is_timer = isinstance(each, ast.Compare) and isinstance(node, ast.If)
                        for part in ast.iter_child_nodes(each) if is_timer else [each]:
                            self.visit(part, None if is_test and not is_timer else ())

    def visit(self, node: Any, timing: tuple[Use, ...] | None, call: Use | None = None) -> None:
        context = getattr(node, "ctx", None)
        if isinstance(context, (ast.Store, ast.Del)):
            self._target(node)
        elif isinstance(node, ast.Call):
            self._call(node, timing)
        elif isinstance(node, (ast.Lambda, *_SCOPES)):
            self._scope(node)
        elif (use := self._use(node, timing)) is not None:
            use.passed_to = call
        else:
            self._statement.makes_set |= isinstance(node, ast.Set)
            call = call if isinstance(node, (ast.keyword, ast.Starred)) else None
            for child in ast.iter_child_nodes(node):
                self.visit(child, timing if _keeps_time(node) else None, call)

    def _call(self, node: ast.Call, timing: tuple[Use, ...] | None) -> None:
        callee = self._use(node.func, timing)
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        is_timing_call = name in _TIMING_CALLS
        if callee is None:
            self._statement.other_calls.append(name)
            self.visit(node.func, timing if is_timing_call else None)
        else:
            callee.is_called, callee.texts = True, tuple(_texts(node))
        self._statement.makes_set |= name in ("set", "frozenset")
        if timing is not None and not is_timing_call:
            timing = None if callee is None else (*timing, callee)
        for argument in (*node.args, *node.keywords):
            self.visit(argument, timing, callee)

    def _scope(self, node: Any) -> None:
        before = self._hidden
        self._statement.makes_set |= isinstance(node, ast.SetComp)
        for part in getattr(node, "generators", ())[:1]:
            self.visit(part.iter, None)
        self._hidden |= {
            each.arg if isinstance(each, ast.arg) else each.id
            for each in ast.walk(node)
            if isinstance(each, ast.arg)
            or (isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
        }
        for child in ast.iter_child_nodes(node):
            self.visit(child, None)
        self._hidden = before

    def _target(self, node: Any) -> None:
        if isinstance(node, (ast.Tuple, ast.List, ast.Starred)):
            for child in ast.iter_child_nodes(node):
                self._target(child)
        elif (use := self._path(node)) is not None:
            self._statement.targets.append(use)

    def _use(self, node: Any, timing: tuple[Use, ...] | None) -> Use | None:
        if (use := self._path(node)) is not None:
            use.timing = timing
            self._statement.uses.append(use)
        return use

    def _path(self, node: Any) -> Use | None:
        whole, steps, indices = node, list[Step](), list[ast.expr]()
        while isinstance(node, (ast.Attribute, ast.Subscript)):
            if isinstance(node, ast.Subscript):
                indices.append(node.slice)
                steps.insert(0, node.slice if self._is_plain(node.slice) else None)
            else:
                steps.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name) or node.id in self._hidden:
            return None
        for index in indices:
            self.visit(index, None)
        return Use(ast.unparse(whole), node.id, tuple(steps))

    def _is_plain(self, index: ast.expr) -> bool:
        return all(
            isinstance(each, _PLAIN_INDEX) and getattr(each, "id", None) not in self._hidden
            for each in ast.walk(index)
        )


def _texts(call: ast.Call) -> Iterator[str]:
    for each in (*call.args, *(keyword.value for keyword in call.keywords)):
        if isinstance(each, ast.Constant) and isinstance(each.value, str):
            yield each.value


def _keeps_time(node: Any) -> bool:
    if isinstance(node, ast.BinOp):
        sides = node.left, node.right
        if isinstance(node.op, ast.Mult):
            return any(isinstance(each, ast.Constant) and each.value in _UNITS for each in sides)
        is_text = any(
            isinstance(each, ast.JoinedStr) or isinstance(getattr(each, "value", None), str)
            for each in sides
        )
        return is_text or isinstance(node.op, (ast.Sub, ast.Div, ast.FloorDiv))
    return not isinstance(node, (ast.Compare, ast.IfExp, ast.BoolOp, ast.Subscript))
