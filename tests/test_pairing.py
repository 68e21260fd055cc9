"""Pairing the files of two runs."""

import os

from hypothesis import given
from hypothesis import strategies as st

from detsdk._verify.programs.pairing import pair_files

paths = st.builds(
    lambda folders, name: os.path.join(*folders, name),
    st.lists(st.sampled_from(["a", "b", "run1", "run10"]), max_size=2),
    st.sampled_from(["x.pt", "y.pt", "fold0.txt", "fold1.txt", "z"]),
)
runs = st.dictionaries(paths, st.sampled_from("pq"))


@given(runs, runs)
def test_a_file_is_paired_at_most_once_and_with_itself_if_it_can_be(ours, theirs):
    pairs = pair_files(ours, theirs)
    assert len(set(pairs.values())) == len(pairs)
    assert set(pairs.values()) <= theirs.keys()
    assert all(pairs[path] == path for path in ours.keys() & theirs.keys())


@given(runs, st.sampled_from([("2026.01", "2026.02"), ("brave-sun", "calm-sea")]))
def test_a_renamed_folder_keeps_its_files_apart(run, names):
    ours, theirs = ({os.path.join(top, path): run[path] for path in run} for top in names)
    assert pair_files(ours, theirs) == dict(zip(ours, theirs))
