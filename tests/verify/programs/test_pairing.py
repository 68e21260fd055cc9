"""Pairing the files of two runs."""

import os
import re

from hypothesis import given
from hypothesis import strategies as st

from detsdk._verify.programs.outputs.pairing import pair_files

paths = st.builds(
    lambda folders, name: os.path.join(*folders, name),
    st.lists(st.sampled_from(["a", "b", "run1", "run10"]), max_size=2),
    st.sampled_from(["x.pt", "y.pt", "fold0.txt", "fold1.txt", "z"]),
)
runs = st.lists(paths, unique=True)


def paired(ours, theirs, order=lambda side, name: 0):
    return pair_files(ours, theirs, lambda side, name: re.sub(r"\d+", "#", name), order)


@given(runs, runs)
def test_a_file_is_paired_at_most_once_and_with_itself_if_it_can_be(ours, theirs):
    pairs = paired(ours, theirs)
    assert len(set(pairs.values())) == len(pairs)
    assert set(pairs.values()) <= set(theirs)
    assert all(pairs[path] == path for path in set(ours) & set(theirs))


@given(runs, st.sampled_from([("2026.01", "2026.02"), ("brave-sun", "calm-sea")]))
def test_a_renamed_folder_keeps_its_files_apart(run, names):
    ours, theirs = ([os.path.join(top, path) for path in run] for top in names)
    assert paired(ours, theirs) == dict(zip(ours, theirs))


@given(st.permutations(["11", "12", "13"]), st.permutations(["21", "22", "23"]))
def test_files_that_are_named_by_ids_pair_in_the_order_in_which_those_were_made(ours, theirs):
    found = paired(
        sorted(ours), sorted(theirs), lambda side, name: (ours, theirs)[side].index(name)
    )
    assert found == dict(zip(ours, theirs))
