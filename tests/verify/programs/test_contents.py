"""Reading what a program's files hold, without what their containers add."""

import collections
import io
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import needs

from detsdk._verify.programs.outputs.formats import contents, pickles

values = st.recursive(
    st.one_of(
        st.none(),
        st.integers(),
        st.floats(allow_nan=False),
        st.text(max_size=3),
        st.binary(max_size=3),
    ),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab ", max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)


def listed(value, protocol=4):
    return pickles.lines_of(io.BytesIO(pickle.dumps(value, protocol)))


@given(values, values)
def test_two_pickles_list_alike_only_if_they_hold_the_same(first, second):
    assert (listed(first) == listed(second)) == (repr(first) == repr(second))


@given(st.binary(max_size=30))
def test_a_damaged_pickle_is_left_to_its_bytes(tail):
    listing = pickles.lines_of(io.BytesIO(b"\x80\x04" + tail))
    assert listing is None or b"." in tail


def test_reading_a_pickle_runs_none_of_it():
    class Touching:
        def __reduce__(self):
            return os.mkdir, ("made",)

    assert "mkdir" in " ".join(listed(collections.OrderedDict(a=Touching())))
    assert not os.path.exists("made")


def listing_of(name):
    contents.write_listing(Path(name), os.path.basename(name), Path("listing"))
    return Path("listing").read_bytes().decode(errors="replace")


STARTS = b"", b"\x93NUMPY\1\0", b"PK\3\4", b"x\x9c", b"PAR1", b"\x80\4", b"SQLite format 3\0"


@given(st.sampled_from(STARTS), st.binary(max_size=40), st.sampled_from(["a.bin", "a.tfevents.1"]))
def test_a_damaged_file_is_compared_by_its_bytes(start, tail, name):
    found = []
    for end in b"\0\0\xff", b"\0\0\xfe":
        Path(name).write_bytes(start + tail + end)
        found.append(listing_of(name))
    assert found[0] != found[1]


@given(st.binary(max_size=30))
def test_an_event_of_any_bytes_is_read_or_left_to_its_digest(event):
    Path("a.tfevents").write_bytes(struct.pack("<Q4x", len(event)) + event + bytes(4))
    assert all(
        line.startswith(("step", "digest")) for line in listing_of("a.tfevents").splitlines()
    )


@needs("joblib")
@pytest.mark.parametrize("compress", [0, 3, "gzip"])
def test_joblibs_arrays_are_listed_under_their_keys(compress):
    import joblib

    saved = {"names": np.array(["a", None]), "rows": np.zeros(2, "i4,f8"), "w": np.arange(3.0)}
    joblib.dump(saved, "model.joblib", compress=compress)
    lines = listing_of("model.joblib").splitlines()
    assert next(each for each in lines if each.startswith("w: digest")).endswith("~ 0.0 1.0 2.0")


@needs("tensorboardX")
def test_tensorboards_values_are_listed_without_their_times():
    from tensorboardX import SummaryWriter

    with SummaryWriter("logs") as writer:
        writer.add_scalar("loss", 0.25, 7)
        writer.add_text("note", "the cat")
    text = listing_of(next(Path("logs").iterdir()))
    assert "step 7 loss: 0.25\n" in text
    assert "the cat" in text
