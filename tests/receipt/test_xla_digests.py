"""The digests that TensorFlow and JAX make on an accelerator, here made on the CPU."""

from importlib import import_module
from unittest import mock

import numpy as np
import pytest
from support import fresh, needs


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("jax", marks=needs("jax")),
        pytest.param("tensorflow", marks=[needs("tensorflow"), pytest.mark.extended]),
    ],
)
@fresh
def test_each_change_of_an_array_changes_its_digest_on_a_device(name):
    library = import_module(name)
    digests = import_module(f"detsdk._libraries.{name}.digests")
    make = library.numpy.asarray if name == "jax" else library.constant
    base = np.random.RandomState(0).rand(4, 5).astype("float32")
    signs, last_bit = base * np.float32([-1, -1, 1, 1, 1]), base.copy()
    last_bit[3, 4] = np.nextafter(base[3, 4], np.float32(2))
    others = [base[::-1], signs, last_bit, base * 0, base[:2] * 0, base > 0.5, base.astype("f2")]
    arrays = [make(each) for each in (base, base.reshape(-1), *others)]
    on_host = digests.digests_of(arrays)
    with mock.patch.object(digests, "device_of", return_value="a device"):
        found = digests.digests_of(arrays)
    assert (on_host.is_on_device, found.is_on_device) == (False, True)
    for values in on_host.values, found.values:
        assert values[0] == values[1]
        assert len(set(values)) == len(arrays) - 1
