"""Helpers for tests of steps and receipts."""

import contextlib

from detsdk._receipt import watching
from detsdk._receipt.reader import Receipt


class _Collector:
    untraced = contextlib.nullcontext

    def __init__(self):
        self.records, self.gaps = [], []

    def on_step(self, record, value):
        self.records.append(record._replace(step=len(self.records) + 1))

    on_record = on_step

    def on_gap(self, what, reason):
        self.gaps.append((what, reason))


@contextlib.contextmanager
def recorded_steps():
    """A list that takes the record of each step in the block. Nothing may be left out."""
    watching.follow(collector := _Collector())
    try:
        yield collector.records
    finally:
        watching.unfollow(collector)
    assert collector.gaps == [], collector.gaps


def records_of(path, rank="0", name=None):
    """The records of one series of a receipt."""
    with Receipt(path) as receipt:
        return list(receipt.records(receipt.series[rank, None, name]))
