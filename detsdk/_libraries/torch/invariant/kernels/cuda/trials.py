"""The one test of each variant that multiplies, before its first use.

No vendor documents the order in which tensor cores add, and the compiler chooses their instructions
by the tile. So all variants solve one problem, and must give the same bits.
"""

from __future__ import annotations

import math
from typing import Any

from detsdk._libraries.torch.invariant.kernels.cuda.launcher import SIZE_UNIT, Launch, Variant
from detsdk._libraries.torch.invariant.kernels.cuda.programs import attention, product
from detsdk._libraries.torch.invariant.kernels.cuda.variants import IN_ORDER
from detsdk._python.modules import loaded
from detsdk.errors import DetsdkError

torch = loaded("torch")
#: They suit a variant that assumes alignment, and pass a tile's first warp and first step.
_ROWS, _COLUMNS, _LENGTH, _KEYS = 72, 40, 136, 48
_BEFORE, _AFTER = 5, 3
_TOLERANCE = 0.02


class Trials:
    """Remembers what the first variant of each kind gave on one GPU."""

    def __init__(self) -> None:
        self._first: dict[object, Any] = {}

    def check(self, variant: Variant, launch: Launch, arguments: tuple[Any, ...]) -> None:
        """Raise if the variant is wrong, or differs from an earlier one, for these types."""
        trial = _Trial(variant, launch, arguments)
        if variant.program is product.product:
            kind, exact, results = trial.product()
        elif variant.program is attention.attention:
            kind, exact, results = trial.attention()
        else:
            return
        for result in results:
            is_right = (result.double() - exact).norm() < _TOLERANCE * exact.norm()
            if not (is_right and torch.equal(result, self._first.setdefault(kind, result))):
                raise DetsdkError(
                    f"The invariant {variant.program.__name__} (Triton, {variant.constants}) has "
                    f"{'changed its bits' if is_right else 'given a wrong result'} in its test on "
                    f"{arguments[0].device}. Please report that, and meanwhile pass tile=8 to "
                    "batch_invariant().",
                    code="kernel-fault",
                )


def _large(method: str) -> float:
    """Two terms of this size squared, which cancel, let the order show in a rounded result."""
    return 2.0**15 if method == "doubles" else 2.0**5


def _padded(x: Any, axis: int, fill: float) -> Any:
    return torch.constant_pad_nd(x, (0, 0) * (1 - axis) + (_BEFORE, _AFTER), fill)


class _Trial:
    def __init__(self, variant: Variant, launch: Launch, arguments: tuple[Any, ...]) -> None:
        self._launch, self._constants = launch, dict[str, Any](variant.constants)
        self._like = dict(zip(variant.program.arg_names, arguments))
        self._dtype, self._generator = arguments[0].dtype, torch.Generator().manual_seed(0)

    def _draw(self, *shape: int) -> Any:
        values = torch.randn(shape, generator=self._generator, dtype=torch.float32, device="cpu")
        return values.to(self._dtype).double()

    def _result(self, count: int, shape: Any, **named: Any) -> Any:
        """Run the variant. A number that is not named is 0."""
        named["result"] = torch.full(shape, math.nan, dtype=torch.float32, device="cpu")
        for name, like in self._like.items():
            if isinstance(like, torch.Tensor):
                named[name] = named[name].to(like).contiguous()
            elif like is None:
                named[name] = None
        self._launch(count, tuple(named.get(name, 0) for name in self._like))
        return named["result"].cpu()

    def product(self) -> tuple[object, Any, list[Any]]:
        method, is_transposed = self._constants["method"], self._constants["is_transposed"]
        left, right = self._draw(_ROWS, _LENGTH), self._draw(_LENGTH, _COLUMNS)
        left[:, 1] = left[:, -2] = right[1] = _large(method)
        right[-2] = -right[1]
        bias, has_bias = self._draw(_COLUMNS), self._like["bias"] is not None
        down = math.ceil(_ROWS / self._constants["tile_rows"])
        count = down * math.ceil(_COLUMNS / self._constants["tile_columns"])

        def multiplied(left: Any, right: Any) -> Any:
            stored, length = right.T if is_transposed else right, len(right)
            tensors = {"left": left, "right": stored, "bias": bias}
            sizes = {"rows": _ROWS, "columns": _COLUMNS, "length": length, "inner": 1}
            strides = {"left_stride": length, "right_stride": stored.shape[1]}
            return self._result(count, (_ROWS, _COLUMNS), **tensors, **sizes, **strides)

        results = [multiplied(left, right)]
        if method in IN_ORDER:
            results.append(multiplied(_padded(left, 1, 0), _padded(right, 0, 1)))
        kind = method, self._dtype, results[0].dtype, has_bias
        return kind, left @ right + bias * has_bias, results

    def attention(self) -> tuple[object, Any, list[Any]]:
        kind = tuple(self._constants[n] for n in ("width", "value_width", "scoring", "mixing"))
        width, value_width, scoring, mixing = kind
        query, key = self._draw(_COLUMNS, width), self._draw(_KEYS, width)
        value, scale, mask = self._draw(_KEYS, value_width), width**-0.5, self._like["mask"]
        if width > 2:
            query[:, 0] = query[:, -1] = key[:, 0] = _large(scoring)
            key[:, -1] = -key[:, 0]
        key[-2], value[1], value[-2] = key[1], _large(mixing), -_large(mixing)
        exact = (query @ key.T * scale).softmax(1) @ value
        seen = key.new_ones((1, _KEYS))
        if mask is not None:
            key, value, seen = _padded(key, 0, 1), _padded(value, 0, 1), _padded(seen, 1, 0)
            seen = seen if mask.dtype is torch.bool else seen.log()
        named = {"mask": seen, "mask_stride": 1, "result_stride": value_width, "scale": scale}
        for name, x in (("query", query), ("key", key), ("value", value)):
            named[name] = torch.constant_pad_nd(x, (0, -x.shape[1] % SIZE_UNIT), 1)
            named[f"{name}_stride"] = named[name].shape[1]
        sizes = {"groups": 1, "sharing": 1, "query_count": _COLUMNS, "key_count": len(key)}
        count = math.ceil(_COLUMNS / self._constants["tile_rows"])
        return (*kind, self._dtype), exact, [self._result(count, exact.shape, **named, **sizes)]
