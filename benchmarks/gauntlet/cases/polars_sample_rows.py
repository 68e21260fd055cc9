"""Subsamples a table and permutes a column with polars, whose generator lives in native code apart
from random and numpy.

needs: polars
kind: fixable
seeded: yes
source: https://github.com/pola-rs/polars/issues/26973
"""

import hashlib

import polars as pl

frame = pl.DataFrame({"row": range(100), "value": [(row * 37) % 101 for row in range(100)]})
folds = [frame.sample(n=30, shuffle=True).with_columns(pl.col("value").shuffle()) for _ in range(2)]
assert folds[0]["row"].to_list() != folds[1]["row"].to_list(), "two unseeded samples agree"
print(hashlib.sha256(pl.concat(folds).write_csv().encode()).hexdigest())
