"""What counts as the same output, and how a difference is measured."""

import collections
import copy
import dataclasses
import enum
import json
import re
import struct
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support import refuses

import detsdk
from detsdk._values.compare import compare
from detsdk._values.flatten import flatten

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "red blue")


@dataclasses.dataclass
class Result:
    scores: object


class Detections(list):
    def __init__(self, score):
        super().__init__([1])
        self.score = score


def differences(a, b):
    found = list(compare(flatten(a), flatten(b)))
    json.dumps([dataclasses.asdict(each) for each in found], allow_nan=False)
    return found


def f32(*values):
    return np.array(values, "float32")


numeric = npst.scalar_dtypes() | npst.byte_string_dtypes(min_len=1)
arrays = npst.arrays(numeric, npst.array_shapes(min_dims=0, min_side=0))
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
outputs = st.recursive(
    arrays | scalars,
    lambda parts: (
        st.lists(parts, max_size=3)
        | st.tuples(parts, parts)
        | st.dictionaries(st.text(max_size=3), parts, max_size=3)
        | st.builds(Result, parts)
    ),
    max_leaves=6,
)


@given(outputs)
def test_an_output_equals_its_copy(output):
    assert differences(output, copy.deepcopy(output)) == []


@given(outputs, outputs)
def test_comparison_is_symmetric(a, b):
    assert {d.output for d in differences(a, b)} == {d.output for d in differences(b, a)}


@given(npst.arrays(numeric, npst.array_shapes()), st.data())
def test_any_flipped_bit_is_found_at_its_index(array, data):
    other = array.copy()
    position = data.draw(st.integers(0, array.nbytes - 1))
    bit = 0 if array.dtype == bool else data.draw(st.integers(0, 7))
    other.reshape(-1).view("uint8")[position] ^= 1 << bit
    [found] = differences(array, other.copy(order=data.draw(st.sampled_from("CF"))))
    assert (found.differing, found.total) == (1, array.size)
    assert found.index == np.unravel_index(position // array.itemsize, array.shape)


@given(st.sampled_from([16, 32, 64]), st.integers(1, 5), st.data())
def test_ulps_count_the_floats_between(width, steps, data):
    start = np.dtype(f"float{width}").type(data.draw(st.floats(-1000, 1000, width=width)))
    end = start
    for _ in range(steps):
        end = np.nextafter(end, type(end)(np.inf))
    [found] = differences(start, end)
    assert (found.max_ulp, found.max_abs) == (steps, float(end) - float(start))


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1))
def test_integer_gaps_do_not_overflow(a, b):
    found = differences(np.array([a]), np.array([b]))
    assert [(d.status, d.max_abs) for d in found] == [("different", float(abs(a - b)))] * (a != b)


def test_the_measures_of_a_difference():
    a = np.ones((2, 3), "float32")
    b = a.copy()
    b[0, 2], b[1, 0], b[1, 1] = 1.5, 2, np.nan
    [found] = differences({"logits": a}, {"logits": b})
    assert (found.output, found.status) == ("output['logits']", "different")
    assert (found.differing, found.total, found.index) == (3, 6, (0, 2))
    assert (found.first, found.second, found.non_finite) == ("1.0", "1.5", 1)
    assert (found.max_abs, found.max_rel, found.max_ulp) == (1.0, 0.5, 2**23)


def test_a_difference_beyond_the_first_chunk_of_a_strided_array():
    a = np.zeros((1200, 2000), "float32")[:, ::2]
    b = a.copy()
    b[1100, 7] = 1
    assert [(d.index, d.differing) for d in differences(a, b)] == [((1100, 7), 1)]


OTHER_NAN = struct.unpack("d", struct.pack("Q", 0x7FF8000000000001))[0]


@pytest.mark.parametrize(
    ("a", "b", "place", "what"),
    [
        (0.0, -0.0, "output", "values"),
        (f32(0.0), f32(-0.0), "output", "values"),
        (float("nan"), OTHER_NAN, "output", "values"),
        (1 + 0j, complex(1, -0.0), "output", "values"),
        (1, True, "output", "structure"),
        (1, 1.0, "output", "structure"),
        (None, 0, "output", "structure"),
        ("cat", "car", "output", "values"),
        (10**5000, 10**5000 + 1, "output", "values"),
        (Colour.red, Colour.blue, "output", "values"),
        ({1, 2}, {1, 3}, "output", "values"),
        ([1], (1,), "output", "structure"),
        ([0.5, 1.0], [0.5, 2.0], "output", "values"),
        (np.zeros(2, "int32"), np.zeros(2, "float32"), "output", "dtype"),
        (np.zeros((2, 3)), np.zeros((3, 2)), "output", "shape"),
        (np.zeros((0, 3)), np.zeros((0, 4)), "output", "shape"),
        ({"a": 1}, {"a": 1, "b": 2}, "output['b']", "structure"),
        (
            collections.OrderedDict(a=1, b=2),
            collections.OrderedDict(b=2, a=1),
            "output",
            "structure",
        ),
        (Point(1, [Result("x")]), Point(1, [Result("y")]), "output.y[0].scores", "values"),
        (types.SimpleNamespace(a=1), types.SimpleNamespace(a=2), "output.a", "values"),
        (Detections(0.5), Detections(0.6), "output.score", "values"),
        (np.array([[1], "a"], object), np.array([[2], "a"], object), "output.flat[0][0]", "values"),
        (np.ma.array([1], mask=[0]), np.ma.array([2], mask=[0]), "output.data", "values"),
        (np.array([(1, 2.0)], "i1,f8"), np.array([(1, 3.0)], "i1,f8"), "output.f1", "values"),
        (np.longdouble(1), np.nextafter(np.longdouble(1), np.longdouble(2)), "output", "values"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_these_differ(a, b, place, what):
    [found] = differences(a, b)
    assert (found.output, found.what) == (place, what)
    assert found.first != found.second


def test_padding_masked_values_and_key_order_are_not_results():
    def with_junk(dtype, junk):
        array = np.frombuffer(bytearray([junk]) * np.dtype(dtype).itemsize, dtype)
        for field in array.dtype.names or [...]:
            np.add(array[field] * 0, 1, out=array[field])
        return array

    aligned = np.dtype("i1,f8", align=True)
    assert with_junk(aligned, 0).tobytes() != with_junk(aligned, 1).tobytes()
    assert differences(with_junk(aligned, 0), with_junk(aligned, 1)) == []
    padded = np.ones(1, "longdouble")
    if np.finfo("longdouble").nmant == 63:
        padded.view("uint8")[-1] ^= 1
    assert differences(np.ones(1, "longdouble"), padded) == []
    assert differences(np.ma.array([1], mask=[1]), np.ma.array([2], mask=[1])) == []
    assert differences({"a": 1, "b": float("nan")}, {"b": float("nan"), "a": 1}) == []


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        (f32(1, 1e-9), f32(1.00001, 2e-9), "rounding"),
        (f32(1, 0), f32(1.001, 0), "different"),
        (f32(1, -1e9), f32(2, -1e9), "different"),
        (f32(1, -1e9), f32(1, -1.0001e9), "different"),
        (f32(1, np.inf), f32(2, np.inf), "different"),
        (f32(1, np.inf), f32(1, np.nan), "different"),
        (np.array([1.0]), np.array([1.00001]), "different"),
        (np.array([1e308]), np.array([-1e308]), "different"),
    ],
)
def test_rounding_is_told_from_a_real_difference(a, b, status):
    assert [each.status for each in differences(a, b)] == [status]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"a": [1, object()]}, "the object at output['a'][1]"),
        (Result(iter([])), "the list_iterator at output.scores"),
        ({object(): 1}, "the dict at output: it has a key of type object"),
        (np.array([len], object), "builtin_function_or_method at output.flat[0]"),
    ],
)
def test_an_unknown_type_is_an_error_that_names_it_and_its_place(output, message):
    with refuses(re.escape(message)):
        detsdk.verify(lambda: output)


def test_an_output_that_contains_itself_is_an_error():
    loop = []
    loop.append(loop)
    with refuses("contains itself"):
        detsdk.verify(lambda: loop)
