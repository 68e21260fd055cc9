"""A digest follows a value's bits and nothing else, and stays what stored files hold."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from detsdk._contracts.arrays import Array
from detsdk._libraries import by_name
from detsdk._observer import variables
from detsdk._receipt.digests import of_weights
from detsdk._tracing import events
from detsdk._tracing.digests import Digester
from detsdk._values import digest, manifest
from detsdk._values.flatten import flatten

dtypes = npst.scalar_dtypes().filter(lambda dtype: dtype.char not in "gG")
arrays = npst.arrays(dtypes, npst.array_shapes(min_dims=0, min_side=0))


def digests(data):
    array = Array(data.dtype.name, data)
    return digest.sha256(array), digest.xxh128(array), digest.xxh64(array)


def digester():
    made = Digester("/")
    made.add_library(by_name()["numpy"])
    return made


@given(arrays)
def test_an_arrays_layout_and_byte_order_do_not_count(data):
    little = data.astype(data.dtype.newbyteorder("<"))
    spread = np.stack([data, data], -1)[..., 0]
    assert digests(data)[0] == hashlib.sha256(little.tobytes()).hexdigest()
    assert digests(data) == digests(little) == digests(data.copy("F")) == digests(spread)


@given(arrays.filter(lambda data: data.size), st.data())
def test_every_bit_counts(data, choices):
    raw = bytearray(data.tobytes())
    raw[choices.draw(st.integers(0, len(raw) - 1))] ^= 1 << choices.draw(st.integers(0, 7))
    changed = np.frombuffer(raw, data.dtype).reshape(data.shape)
    assert set(digests(data)).isdisjoint(digests(changed))


@pytest.mark.skipif(np.finfo("g").nmant != 63, reason="only an x87 long double is padded")
def test_a_long_doubles_padding_does_not_count():
    clean, dirty = np.ones(2, "g"), np.ones(2, "g")
    dirty.view("uint8")[-1] ^= 255
    before = dirty.tobytes()
    assert digests(clean) == digests(dirty) != digests(np.nextafter(clean, 2))
    assert dirty.tobytes() == before


def test_a_trace_flags_a_value_that_is_too_large_to_cover():
    small, large = ([[number] for number in range(size)] for size in (100, 20_000))
    assert events.OPAQUE not in digester().entries("x", small)["x"].flags
    assert events.OPAQUE in digester().entries("x", large)["x"].flags


def test_the_digests_are_those_that_stored_files_hold():
    weights = np.arange(6, dtype="f4").reshape(2, 3).T
    value = {"w": weights, "log": [(1, 0.5), None, "é"], "ids": list(range(400)), "tags": {"a", 2}}
    in_reference = manifest.digest_of(manifest.entries_of(flatten(value)))
    assert in_reference == "8f5e24b768cdba384557fadfb5610b31518d1f72b674b32ff8880967b8b8a595"
    assert of_weights([weights]) == "630f33994fa31201728ad48321b14d2c"
    assert digester().entries("x", value)["x"].digest == "6fbe7761117f8563"
    lines = dict(variables.listed("x", value, digester(), variables.Policy()).lines)
    assert lines["x['ids'][]"].startswith("400 values digest x7234b7bb82fde899390b7d7e85b1b734")
    assert lines["x['w']"].startswith("float32 [3, 2] digest xbd22484a21edeae1b6007476d208cf45")
