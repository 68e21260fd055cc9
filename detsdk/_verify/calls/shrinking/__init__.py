"""`shrink=`: reducing a failed check to a small script that needs no detsdk.

`starts.py` turns the call into scripts that may show the fault. `search.py` tries smaller ones,
which `fewer_nodes.py` and `smaller_arrays.py` propose. Each try runs the very script that would be
written, in another process. `api.py` leads through that, and `folder.py` writes the files.
"""
