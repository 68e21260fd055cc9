"""The ways to run any function of NumPy arrays in a script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._contracts.scripts import (
    AS_IT_IS,
    PICKLED,
    THREAD_COUNTS,
    WIDENED,
    Scripts,
    Source,
    Way,
)
from detsdk._python.modules import loaded

_BODY = "return [np.asarray(y) for y in model(**{name: x.copy() for name, x in arrays.items()})]"
_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class NumPyScripts(Scripts):
    """NumPy in a script."""

    def ways(self, form: str, objects: Sequence[Any]) -> Iterator[Way]:
        if form == PICKLED:
            yield Way(AS_IT_IS, "the function", _BODY)
            yield Way("float64", "the function, on inputs in float64", WIDENED + _BODY)
            for name, count in THREAD_COUNTS.items():
                variables = dict.fromkeys(_POOLS, str(count))
                yield Way(name, f"the function, {name}", _BODY, variables=variables)

    def conversion(self, value: Any) -> Source | None:
        return Source("np.asarray({})") if type(value) is loaded("numpy").ndarray else None
