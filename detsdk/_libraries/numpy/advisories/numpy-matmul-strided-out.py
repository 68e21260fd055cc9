"""matmul into an out= array that is neither C- nor F-contiguous."""

import numpy as np

a = np.array([[1.0, 2], [3, 4]])
b = np.array([[0.0, 1], [5, 2]])
want = [[10, 5], [20, 11]]
out = np.zeros((4, 4)).T[::2, ::2]
np.matmul(a, b, out=out)
print("OK" if out.tolist() == want else "BAD", out.tolist(), "want", want)
