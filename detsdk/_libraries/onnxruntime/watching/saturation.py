"""On x86 CPUs without VNNI, int8 kernels add pairs of products in 16 bits, which can saturate."""

from __future__ import annotations

from typing import Any

import numpy as np

from detsdk._contracts.layers import Shortcut

KINDS = (
    *("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"),
    *("QAttention", "QGemm", "QLinearConv", "QLinearMatMul"),
)
_CAUSE = "ONNX Runtime's int8 kernels saturate on this CPU, as on any x86 without VNNI"
_FIX = "quantize with reduce_range=True, or with weight_type=QuantType.QUInt8"
#: Two kernels that are both right can differ by this much, in how they scale their sums.
_LEAST = 1e-4


def between(found: Any, exact: Any) -> Shortcut | None:
    """The saturation in a node's output, given what it is with kernels that cannot saturate."""
    with np.errstate(all="ignore"):
        lost = np.square(np.subtract(found, exact, dtype="float64")).sum()
        error = float(np.sqrt(lost / np.square(exact, dtype="float64").sum()))
    return Shortcut(_CAUSE, _FIX, error) if error > _LEAST else None
