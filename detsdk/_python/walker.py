"""The one way to look inside a container, and the one traversal of nested values.

Whatever walks a value is built on these two, and adds only its policy: what counts, where to stop,
and what to do with an object that it meets twice.
"""

from __future__ import annotations

import enum
from collections import OrderedDict, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

from detsdk._python.objects import attributes, builtin_base, is_wholly_users

#: The arguments of one visit: a value, and whatever the policy hands down to it.
Node = tuple[Any, ...]


class Form(enum.Enum):
    """How a container holds its parts."""

    SEQUENCE = enum.auto()
    MAPPING = enum.auto()
    SET = enum.auto()
    #: A dataclass or a namespace.
    RECORD = enum.auto()


_FORMS: dict[type, Form] = {
    **dict.fromkeys((OrderedDict, dict), Form.MAPPING),
    **dict.fromkeys((list, tuple, deque), Form.SEQUENCE),
    **dict.fromkeys((set, frozenset), Form.SET),
}
CONTAINERS = tuple(_FORMS)


class Children(NamedTuple):
    """What a container held when it was looked at."""

    form: Form
    #: A mapping's keys, a record's names, and else positions.
    keys: Sequence[Any]
    values: Sequence[Any]


def children(value: Any, *, runs_code: bool = False, most: int | None = None) -> Children | None:
    """The parts of a container, or the first `most` of them. None for any other value.

    None of the value's own code runs, since that could wake a lazy proxy. With `runs_code` it is
    asked as a program would ask it, so any `Mapping` counts, and a dataclass has only its fields.
    """
    base: Any = type(value)
    if base not in _FORMS:
        if runs_code:
            return _asked(value, most)
        base = builtin_base(value, CONTAINERS)
    if base is None:
        is_record = issubclass(kind := type(value), SimpleNamespace) or is_dataclass(kind)
        return _named(Form.RECORD, attributes(value).items(), most) if is_record else None
    if (form := _FORMS[base]) is Form.MAPPING:
        return _named(form, base.items(value), most)
    items = list(islice(base.__iter__(value), most))
    return Children(form, range(len(items)), items)


def _asked(value: Any, most: int | None) -> Children | None:
    if isinstance(value, Mapping):
        return _named(Form.MAPPING, value.items(), most)
    if isinstance(value, (list, tuple, deque, set, frozenset)):
        items = list(islice(value, most))
        form = Form.SET if isinstance(value, (set, frozenset)) else Form.SEQUENCE
        return Children(form, range(len(items)), items)
    if is_dataclass(type(value)):
        names = [field.name for field in fields(value) if hasattr(value, field.name)]
        return _named(Form.RECORD, ((name, getattr(value, name)) for name in names), most)
    is_namespace = isinstance(value, SimpleNamespace)
    return _named(Form.RECORD, vars(value).items(), most) if is_namespace else None


def _named(form: Form, pairs: Iterable[tuple[Any, Any]], most: int | None) -> Children:
    pairs = list(islice(pairs, most))  # in one step, since another thread may be adding to it
    return Children(form, [key for key, _ in pairs], [item for _, item in pairs])


def is_transparent(kind: type) -> bool:
    """Whether an instance's items and attributes are all of its state."""
    is_plain = issubclass(kind, (*CONTAINERS, UserDict, UserList, SimpleNamespace))
    return is_plain or is_dataclass(kind) or is_wholly_users(kind)


def traverse(
    roots: Iterable[Node],
    visit: Callable[..., Iterable[Node] | None],
    *,
    nearest_first: bool = False,
    limit: int | None = None,
) -> bool:
    """Call `visit(*node)` for each root, and in turn for each node that a visit returns.

    It goes depth first unless `nearest_first`, and to any depth, since it does not recurse. Depth
    first, a visit that is a generator resumes once the node that it yielded has been walked.

    Returns:
        Whether every node was visited, which is False only if there were more than `limit`.
    """
    pending, end, count = deque([iter(roots)]), 0 if nearest_first else -1, 0
    while pending:
        if (node := next(pending[end], None)) is None:
            del pending[end]
            continue
        if count == limit:
            return False
        count += 1
        if inside := visit(*node):
            pending.append(iter(inside))
    return True
