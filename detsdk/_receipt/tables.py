"""Telling a mapping whose keys are names from a table, whose keys can be training data.

A receipt holds names. A table, such as a bag of words or the values of states, gets one digest.
"""

from __future__ import annotations

import numbers
import re
from collections import Counter, defaultdict

from detsdk._python.walker import Children, Form, children

#: With more entries than this, a mapping of plain values is no set of metrics or parameters.
MOST_FIELDS = 16
_NAME = re.compile(r"[\w./:~+-]{1,200}")
_PLAIN = (numbers.Number, str, bytes)


def is_name(key: object) -> bool:
    """Whether a key could be that of a field or a weight, and so may be stored."""
    return isinstance(key, str) and bool(_NAME.fullmatch(key))


def is_table(value: object, inside: Children, most_fields: int) -> bool:
    """Whether a container, whose parts these are, is one."""
    if inside.form is not Form.MAPPING:
        return inside.form is Form.SET
    if not all(map(is_name, inside.keys)):
        return True
    may_be_one = isinstance(value, (Counter, defaultdict)) or len(inside.keys) > most_fields
    return may_be_one and all(isinstance(each, _PLAIN) for each in inside.values)


def holds_table(value: object) -> bool:
    """Whether a value that does not contain itself has a table, or a list as long, inside."""
    if (inside := children(value, runs_code=True)) is None:
        return False
    is_long = len(inside.values) > MOST_FIELDS and isinstance(inside.values[0], _PLAIN)
    if (is_long and inside.form is Form.SEQUENCE) or is_table(value, inside, MOST_FIELDS):
        return True
    return any(map(holds_table, inside.values))
