"""Helpers for the tests of how a library's steps are found."""

from detsdk._receipt.mismatch import difference_between
from support.receipts import recorded_steps

EVERYTHING = {"data", "loss", "gradients", "weights", "buffers"}


def steps_of(train, **options):
    """The records of a call."""
    with recorded_steps() as records:
        train(**options)
    return records


def unchanged_steps_of(train, **options):
    """The same, having seen that the call returns the same bits as when nobody looks."""
    with recorded_steps() as records:
        watched = train(**options)
    assert watched == train(**options)
    return records


def parts_of(record):
    return set(record.parts) - {"random"}


def first_difference(ours, theirs):
    """The first step that differs, and its part."""
    assert len(ours) == len(theirs)
    found = ((a.step, difference_between(a, b)) for a, b in zip(ours, theirs))
    return next(((step, each.part) for step, each in found if each), None)
