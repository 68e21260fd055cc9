"""A running sum along an axis that is split over devices must still count 1, 2, 3, ..."""

import os

flags = os.environ.get("XLA_FLAGS", "")
os.environ["XLA_FLAGS"] = flags + " --xla_force_host_platform_device_count=8"
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

mesh = Mesh(np.array(jax.devices()).reshape(4, 2), ("a", "b"))
split, whole = NamedSharding(mesh, PartitionSpec("a", "b")), NamedSharding(mesh, PartitionSpec())
f = jax.jit(
    lambda v: jax.lax.with_sharding_constraint(v, split).cumsum(1),
    in_shardings=whole,
    out_shardings=whole,
)
got = np.asarray(f(np.ones((4, 16), np.int32)))
print(
    "OK" if (got == np.arange(1, 17)).all() else "BAD", "first row", got[0].tolist(), "want 1..16"
)
