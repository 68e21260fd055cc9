"""np.random.seed must fully reset the global generator after set_bit_generator."""

import numpy as np

np.random.set_bit_generator(np.random.Philox())
draws = []
for _ in range(2):
    np.random.seed(7)
    draws.append(np.random.randn(3).round(4).tolist())
print("OK" if draws[0] == draws[1] else "BAD", "two draws after seed(7):", *draws)
