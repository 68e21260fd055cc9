"""Matrix products issued at once from several Python threads, with mixed transposes.

Every operand is a small integer, so each product has one exact answer.
"""

import ctypes
import threading
import time
from pathlib import Path

import numpy as np
from probe_support import skip

ROWS, CALLERS, SECONDS = 200_000, 4, 15
mix = np.array([[1.0, 2, 0], [0, 1, 3], [4, 0, 1]])
wrong, calls = [], []


def caller(n: int) -> None:
    left = np.full((ROWS, 3), n + 1.0)
    right = np.asfortranarray(mix) if n % 2 else mix
    want = (n + 1.0) * mix.sum(axis=0)
    while time.monotonic() < stop and not wrong:
        got = left @ right
        calls.append(n)
        rows = np.flatnonzero((got != want).any(axis=1))
        if rows.size:
            wrong.append((rows.size, got[rows[0]].tolist(), want.tolist()))


# The race needs more than two BLAS threads, and OPENBLAS_NUM_THREADS is capped at the core count.
folder = Path(np.__file__).parent
paths = [*folder.parent.glob("numpy.libs/*openblas*"), *folder.glob(".*libs/*openblas*")]
names = [f"{start}openblas_set_num_threads{end}" for start in ("", "scipy_") for end in ("", "64_")]
setters = [getattr(ctypes.CDLL(str(path)), name, None) for path in paths for name in names]
if not any(setters):
    skip("this NumPy does not bundle OpenBLAS")
next(filter(None, setters))(4)

stop = time.monotonic() + SECONDS
pool = [threading.Thread(target=caller, args=(n,)) for n in range(CALLERS)]
for thread in pool:
    thread.start()
for thread in pool:
    thread.join()
if wrong:
    print("BAD {} wrong rows, the first is {}, want {}".format(*wrong[0]))
elif calls:
    print("OK", len(calls), "concurrent products are exact")
