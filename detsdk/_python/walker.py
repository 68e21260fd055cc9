"""The one way to look inside a container, and the one traversal of nested values.

Whatever walks a value is built on these two, and adds only its policy: what counts, where to stop,
and what to do with an object that it meets twice.
"""

from __future__ import annotations

import dataclasses
import enum
from collections import OrderedDict, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

from detsdk._python.objects import attributes, builtin_base, is_wholly_users

_LISTED = (list, tuple, deque, set, frozenset)
CONTAINERS = (OrderedDict, dict, *_LISTED)
#: The arguments of one visit: a value, and whatever the policy hands down to it.
Node = tuple[Any, ...]


class Form(enum.Enum):
    """How a container holds its parts."""

    SEQUENCE = enum.auto()
    MAPPING = enum.auto()
    SET = enum.auto()
    #: A dataclass or a namespace.
    RECORD = enum.auto()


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
    is_a = isinstance if runs_code else _has_type
    if is_a(value, _LISTED):
        reader = value if runs_code else builtin_base(value, _LISTED).__iter__(value)
        items = list(islice(reader, most))
        form = Form.SET if is_a(value, (set, frozenset)) else Form.SEQUENCE
        return Children(form, range(len(items)), items)
    if is_a(value, Mapping if runs_code else dict):
        form = Form.MAPPING
        pairs = value.items() if runs_code else builtin_base(value, CONTAINERS).items(value)
    elif (is_dataclass := dataclasses.is_dataclass(type(value))) and runs_code:
        names = (field.name for field in dataclasses.fields(value))
        form, pairs = Form.RECORD, [(n, getattr(value, n)) for n in names if hasattr(value, n)]
    elif is_dataclass or is_a(value, SimpleNamespace):
        form, pairs = Form.RECORD, attributes(value).items()
    else:
        return None
    pairs = list(islice(pairs, most))  # in one step, since another thread may be adding to it
    return Children(form, [key for key, _ in pairs], [item for _, item in pairs])


def _has_type(value: object, kinds: Any) -> bool:
    return issubclass(type(value), kinds)


def is_transparent(kind: type) -> bool:
    """Whether an instance's items and attributes are all of its state."""
    is_plain = issubclass(kind, (*CONTAINERS, UserDict, UserList, SimpleNamespace))
    return is_plain or dataclasses.is_dataclass(kind) or is_wholly_users(kind)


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
