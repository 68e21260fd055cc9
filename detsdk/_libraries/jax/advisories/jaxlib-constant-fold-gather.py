"""Picking columns of a captured constant and adding to them must give the same values under jit."""

import jax
import jax.numpy as jnp
import numpy as np

table = jnp.asarray([[10, 20, 30], [40, 50, 60]])
got = np.asarray(jax.jit(lambda: table[:, jnp.asarray([2, 1, 0])] + 7)()).tolist()
want = [[37, 27, 17], [67, 57, 47]]
print("OK" if got == want else "BAD", "got", got, "want", want)
