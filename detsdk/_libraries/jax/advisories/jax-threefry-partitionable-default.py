"""Is the default stream for a key the one that releases before 0.5.0 gave? BAD means it changed."""

import jax


def draw() -> list:
    return jax.random.bits(jax.random.PRNGKey(7), (2,), "uint32").tolist()


got = draw()
jax.config.update("jax_threefry_partitionable", False)
old = draw()
print("OK" if got == old else "BAD", "default", got, "old stream", old)
