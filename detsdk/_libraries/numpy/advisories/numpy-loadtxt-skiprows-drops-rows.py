"""loadtxt of text data must skip the header once, not once per internal chunk."""

import io

import numpy as np

N = 60_000
text = "name\n" + "".join(f"r{i}\n" for i in range(N))
got = np.loadtxt(io.StringIO(text), dtype=str, skiprows=1)
ok = len(got) == N and got[50_000] == "r50000"
print(
    "OK" if ok else "BAD",
    len(got),
    "rows, row 50000 is",
    got[50_000],
    "; want 60000 rows and r50000",
)
