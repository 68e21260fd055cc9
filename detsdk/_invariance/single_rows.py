"""The strategy for `tile=1` where there are invariant operations: each row alone, under those."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.model import Function
from detsdk._invariance.operations.calls import invariant
from detsdk._invariance.tiling.strategy import Tiling
from detsdk._random import requests
from detsdk._values.batching import Arguments, BatchAxis
from detsdk.errors import DetsdkError


class SingleRows:
    """Keeps the rows apart, and their padding out of the result."""

    last_tile = 1

    def __init__(self, model: Any, batch_axis: BatchAxis) -> None:
        self._tiling = Tiling(model, 1, batch_axis, minds_padding=False)
        self._spare = Tiling(model, 1, batch_axis)
        #: Whether the first call could be made under the operations. None until then.
        self._is_covered: bool | None = None

    def infer(self, function: Function, method: str, arguments: Arguments) -> Any:
        """The result of the model's `method`. If an operation is refused, single rows must do."""

        def alone(*args: Any, **kwargs: Any) -> Any:
            if draws := requests.shared_draws.get():  # each row draws as if it came first
                draws.taken = 0
            with invariant(requests.ModelCall(), requests.request_seeds.get()):
                return function(*args, **kwargs)

        if self._is_covered is not False:
            try:
                with requests.holding(requests.shared_draws, requests.SharedDraws()):
                    result = self._tiling.infer(alone, method, arguments)
            except DetsdkError as error:
                if error.code != "not-invariant" or self._is_covered:
                    raise
                self._is_covered = False
            else:
                self._is_covered = True
                return result
        return self._spare.infer(function, method, arguments)
