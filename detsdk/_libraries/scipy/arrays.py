"""SciPy's sparse matrices, as outputs to compare."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.arrays import Arrays, Unpacked
from detsdk._python.modules import loaded


class SciPyArrays(Arrays):
    """The arrays of SciPy."""

    def unpack(self, value: Any) -> Unpacked | None:
        if not loaded("scipy.sparse").issparse(value):
            return None
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()  # sorts as well: the order of storage is not part of the result
        indices = getattr(entries, "coords", None) or (entries.row, entries.col)
        return {"shape": value.shape, "indices": tuple(indices), "values": entries.data}
