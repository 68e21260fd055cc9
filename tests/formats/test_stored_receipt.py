"""A receipt in format 1 still opens, and its program still gives its digests."""

import shutil

from support import ROOT, python, script

import detsdk

STORED = ROOT / "tests/stored/receipt-1.jsonl"
#: Its numbers are small and whole, so they are the same on every CPU.
PROGRAM = """
import detsdk

detsdk.lock(7, threads=1, receipt="new.receipt")

import random

import numpy as np

weights = np.zeros((70, 2), "float32")
for step in range(3):
    batch = np.random.randint(9, size=2).astype("float32") + random.randrange(3)
    weights = weights + batch
    detsdk.step(data={"x": batch}, loss=weights.sum(), grads=batch, weights=list(weights), lr=1.0)
    detsdk.record("summary", {"largest": weights.max(), "step": step})
"""


def test_todays_run_is_the_stored_one_and_a_changed_one_is_not():
    python(script(PROGRAM))
    report = detsdk.compare(STORED, "new.receipt")
    assert (report.ok, report.steps.same_through, report.not_compared) == (True, 3, ())
    shutil.move("new.receipt", "same.receipt")
    python(script(PROGRAM.replace("weights + batch", "weights + batch * (1 + step // 2)")))
    where = detsdk.compare(STORED, "new.receipt").divergence
    assert (where.step, where.part, where.kind) == (3, "loss", "code")
