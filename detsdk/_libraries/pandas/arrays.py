"""pandas's tables, as outputs to compare."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.arrays import Arrays, Unpacked
from detsdk._python.modules import loaded


def _values(column: Any) -> Any:
    array = column.to_numpy()
    if not array.dtype.hasobject:
        return array
    pd = loaded("pandas")
    by_text = pd.Interval, pd.Period, type(pd.NA)
    return [repr(each) if isinstance(each, by_text) else each for each in array.tolist()]


class PandasArrays(Arrays):
    """The arrays of pandas."""

    def unpack(self, value: Any) -> Unpacked | None:
        pd = loaded("pandas")
        if isinstance(value, pd.DataFrame):
            columns = [_values(column) for _, column in value.items()]
            return {"columns": value.columns, "index": value.index, "values": columns}
        if isinstance(value, pd.Series):
            return {"index": value.index, "values": _values(value)}
        if isinstance(value, (pd.Index, pd.api.extensions.ExtensionArray)):
            return {"values": _values(value)}
        return None
