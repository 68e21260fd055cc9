"""Two values are listed alike only if they hold the same."""

import abc
import collections
import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detsdk._libraries import by_name
from detsdk._observer import variables
from detsdk._values.reader import Reader


def listed(value):
    reader = Reader()
    reader.add_library(by_name()["numpy"])
    assert variables.is_data("x", value)
    return variables.listed("x", value, reader, variables.Policy())


class Split(abc.ABC):  # noqa: B024  # what matters is that a base is not the program's
    def __init__(self, number):
        self._rows = [number]


@dataclasses.dataclass(frozen=True)
class Edge:
    weight: int


class Declared(abc.ABC):
    _count: int


def declared(number):
    holder = Declared()
    holder._count = number
    return holder


def closure(number):
    weights = np.full(3, number)
    return lambda x: x @ weights


class Detections(list):
    def __init__(self, score):
        super().__init__([1])
        self.score = score


def used_last(key):
    cache = collections.OrderedDict.fromkeys([0, 1])
    cache.move_to_end(key)
    return cache


SHARED = [0.5], [1.5]
HOLDERS = {
    "an object with a library's base": Split,
    "an attribute that is only declared": declared,
    "an attribute beside a container's items": Detections,
    "the order of a cache": used_last,
    "a UserList": lambda n: collections.UserList([n]),
    "a closure": closure,
    "a class": lambda n: type("State", (), {"weights": np.full(3, n), "__module__": __name__}),
    "a set of objects": lambda n: {Edge(n), Edge(7)},
    "the order of keys": lambda n: dict.fromkeys(["ab", "ba"][n]),
    "a key": lambda n: {frozenset([n]): 1},
    "the bounds of inner lists": lambda n: [[1, 2, 3][:n], [1, 2, 3][n:]],
    "the choice among shared objects": lambda n: [*SHARED, SHARED[n]],
    "the end of a long list": lambda n: [*range(5000), n],
    "a table with fields": lambda n: np.array([(1, n)], "i1,f8"),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_result_is_seen_wherever_it_is_kept(name):
    make = HOLDERS[name]
    assert listed(make(0)) == listed(make(0)) != listed(make(1))


tables = st.lists(
    st.lists(st.floats(allow_nan=False) | st.text(max_size=2), max_size=3), max_size=3
)


@given(tables, tables)
def test_lists_are_listed_alike_only_if_they_are_the_same(first, second):
    assert (listed(first) == listed(second)) == (repr(first) == repr(second))


def test_shared_parts_are_walked_once_and_what_is_too_deep_is_named():
    value = (1,)
    for _ in range(40):
        value = value, value
    assert listed(value).gap is None
    for _ in range(40):
        value = [value]
    assert "too deeply nested" in listed(value).gap
