"""polars's tables, as outputs to compare."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.arrays import Arrays, Unpacked
from detsdk._python.modules import loaded


class PolarsArrays(Arrays):
    """The arrays of polars."""

    def unpack(self, value: Any) -> Unpacked | None:
        pl = loaded("polars")
        if isinstance(value, pl.DataFrame):
            return {"columns": value.columns, "values": value.get_columns()}
        if not isinstance(value, pl.Series):
            return None
        is_plain = (value.dtype.is_float() or value.dtype.is_integer()) and not value.null_count()
        return {"values": value.to_numpy() if is_plain else value.to_list()}
