"""The walker reaches every part in a known order, and says when it has not."""

import collections
import dataclasses
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from detsdk._python import trees
from detsdk._python.object_graph import reachable
from detsdk._python.walker import children, traverse

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Pair:
    first: object
    second: object


HOLDERS = [
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    lambda a, b: {"b": a, 0: b},
    lambda a, b: collections.OrderedDict(b=a, a=b),
    lambda a, b: collections.deque([a, b], maxlen=2),
    lambda a, b: SimpleNamespace(b=a, a=b),
    Point,
    Pair,
]
#: A plan is a number, or a holder with two plans.
plans = st.recursive(
    st.integers(0, 9), lambda parts: st.tuples(st.sampled_from(HOLDERS), parts, parts), max_leaves=8
)


def built(plan, leaf=int):
    return leaf(plan) if type(plan) is int else plan[0](built(plan[1], leaf), built(plan[2], leaf))


def numbers_in(plan, depth=0):
    if type(plan) is int:
        return [(depth, plan)]
    return numbers_in(plan[1], depth + 1) + numbers_in(plan[2], depth + 1)


def is_number(value):
    return type(value) is int


def walked(value, **options):
    visited = []

    def visit(part):
        visited.append(part)
        return zip(inside.values) if (inside := children(part)) else None

    return traverse([(value,)], visit, **options), visited


@given(plans)
def test_every_leaf_is_reached_in_either_order(plan):
    in_order = numbers_in(plan)
    by_depth = sorted(in_order, key=lambda each: each[0])
    for nearest_first, expected in (False, in_order), (True, by_depth):
        _, visited = walked(built(plan), nearest_first=nearest_first)
        assert list(filter(is_number, visited)) == [number for _, number in expected]
    assert trees.leaves(built(plan), is_number) == [number for _, number in in_order]


@given(plans, st.integers(0, 16), st.booleans())
def test_a_walk_is_called_complete_only_if_it_is(plan, limit, nearest_first):
    size = 2 * len(numbers_in(plan)) - 1
    is_complete, visited = walked(built(plan), limit=limit, nearest_first=nearest_first)
    assert (is_complete, len(visited)) == (size <= limit, min(size, limit))


@given(plans)
def test_replacing_keeps_the_containers_and_leaves_the_original_alone(plan):
    value = built(plan)
    new = trees.replaced(value, lambda part: str(part) if is_number(part) else part)
    assert repr(new) == repr(built(plan, str))
    assert repr(value) == repr(built(plan))
    assert trees.replaced(value, lambda part: part) is value


def test_a_leaf_is_replaced_at_any_depth():
    value = 1
    for _ in range(5000):
        value = [value]
    new = trees.replaced(value, lambda part: 2 if is_number(part) else part)
    assert trees.leaves(new, is_number) == [2]


def test_a_shared_part_counts_each_time_and_a_cycle_ends():
    shared = [1]
    value = [shared, shared]
    value.append(value)
    assert trees.leaves(value, is_number) == [1, 1]


def test_none_of_a_containers_code_runs_unless_that_is_allowed():
    class Lazy(dict):
        def items(self):
            return [("loaded", 2)]

    assert children(Lazy(stored=1)).values == [1]
    assert children(Lazy(stored=1), runs_code=True).values == [2]


def test_the_search_for_models_goes_nearest_first_and_is_bounded():
    near, far = np.zeros(1), np.ones(1)
    found = reachable([[[far]], near])
    assert [id(each) for each in found if type(each) is np.ndarray] == [id(near), id(far)]
    assert len(reachable([[[[0] for _ in range(100)] for _ in range(100)]])) == 5000
