"""Following a name, its attributes and its indices, without running the program's code."""

from __future__ import annotations

import ast
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from types import FrameType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from detsdk._python.objects import ATOMS, instance_dict
from detsdk._tracing.statements import Step, Use

MISSING: Any = object()
_HARMLESS_GETTERS = ("shape", "dtype", "ndim", "size", "device", "grad")
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


class Found(NamedTuple):
    #: As far as the path could be followed.
    value: Any
    is_complete: bool
    #: The object that the last step was taken from.
    owner: Any
    root: Any
    #: The step at which it stopped.
    next_step: Step = None


class Scope:
    def __init__(self, frame: FrameType, as_indexable: Callable[[Any], Any]) -> None:
        self._spaces: Sequence[Mapping[str, Any]] = (
            frame.f_locals,
            frame.f_globals,
            frame.f_builtins,
        )
        self._as_indexable = as_indexable

    def name(self, name: str) -> Any:
        for space in self._spaces:
            if name in space:
                return space[name]
        return MISSING

    def follow(self, use: Use) -> Found:
        root = value = self.name(use.root)
        owner = MISSING
        for step in use.steps:
            inner = attribute(value, step) if isinstance(step, str) else self._item(value, step)
            if inner is MISSING:
                return Found(value, False, owner, root, step)
            owner, value = value, inner
        return Found(value, True, owner, root)

    def _item(self, holder: Any, index: ast.expr | None) -> Any:
        try:
            key = self._evaluate(index)
            if type(holder) in (dict, defaultdict, OrderedDict):
                return dict.get(holder, key, MISSING)
            if type(holder) in (list, tuple, deque, str, bytes, range):
                return holder[key]
            array = self._as_indexable(holder)
            return MISSING if array is None else array[key]
        except (LookupError, TypeError, ValueError, ArithmeticError):  # the statement will raise it
            return MISSING

    def _evaluate(self, node: Any) -> Any:
        if node is None:
            raise LookupError
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Tuple):
            return tuple(map(self._evaluate, node.elts))
        if isinstance(node, ast.Slice):
            return slice(
                *(part and self._evaluate(part) for part in (node.lower, node.upper, node.step))
            )
        if isinstance(node, ast.UnaryOp):
            return -self._evaluate(node.operand)
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](self._evaluate(node.left), self._evaluate(node.right))
        return self._as_index(self._object(node))

    def _object(self, node: Any) -> Any:
        if isinstance(node, ast.Attribute):
            return attribute(self._object(node.value), node.attr)
        return self.name(node.id) if isinstance(node, ast.Name) else MISSING

    def _as_index(self, value: Any) -> Any:
        if type(value) in ATOMS or type(value) is slice or type(value).__module__ == "numpy":
            return value
        if type(value) in (tuple, list):
            return type(value)(map(self._as_index, value))
        if (array := self._as_indexable(value)) is None:
            raise LookupError
        return array


def on_class(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in (own := vars(base)):
            return own[name]
    return MISSING


def attribute(owner: Any, name: str) -> Any:
    """A method comes as its plain function. MISSING for what only code can work out."""
    kind = type(owner)
    if owner is MISSING:
        return MISSING
    if issubclass(kind, type):
        found = on_class(owner, name)
        return found.__func__ if isinstance(found, (staticmethod, classmethod)) else found
    own = instance_dict(owner) or {}
    found = on_class(kind, name)
    if type(found) in (MemberDescriptorType, GetSetDescriptorType):
        return _through_getter(owner, name, found)
    if name in own and not hasattr(type(found), "__set__"):
        return dict.__getitem__(own, name)
    if found is MISSING:
        return MISSING if issubclass(kind, ModuleType) else _in_tables(owner, own, name)
    if isinstance(found, (staticmethod, classmethod)):
        return found.__func__
    return found if callable(found) or not hasattr(type(found), "__get__") else MISSING


def _through_getter(owner: Any, name: str, getter: Any) -> Any:
    if type(getter) is GetSetDescriptorType and name not in _HARMLESS_GETTERS:
        return MISSING
    try:
        if name == "grad" and not owner.is_leaf:  # torch would warn
            return MISSING
        return getter.__get__(owner)
    except (AttributeError, RuntimeError):
        return MISSING


def _in_tables(owner: Any, own: Mapping[str, Any], name: str) -> Any:
    """Where a `__getattr__` usually looks, as that of torch's modules does."""
    if on_class(type(owner), "__getattr__") is not MISSING:
        for table in (owner, *list(dict.values(own))):  # type: ignore[arg-type]
            if issubclass(type(table), dict) and dict.__contains__(table, name):
                return dict.__getitem__(table, name)
    return MISSING
