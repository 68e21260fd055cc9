"""NNPACK's convolutions must agree with the plain ones, in torch and in Caffe2."""

import numpy as np
import torch
from probe_support import skip
from torch.nn.functional import conv2d

TOLERANCE = 1e-4  # rounding stays under 1e-5


def in_torch(x: torch.Tensor, weights: torch.Tensor) -> list:
    # Private, but the only way to be sure that NNPACK ran.
    if not getattr(torch, "_nnpack_available", bool)():
        return []
    return [torch._nnpack_spatial_convolution(x, weights, None, [0, 0]).numpy()]


def in_caffe2(x: torch.Tensor, weights: torch.Tensor) -> list:
    try:
        from caffe2.python import core, workspace
    except (ImportError, SystemExit):  # torch dropped it in 1.11
        return []
    if not core.IsOperatorWithEngine("Conv", "NNPACK"):  # it would run the default engine
        return []
    for name, value in ("x", x), ("w", weights), ("b", torch.zeros(len(weights))):
        workspace.FeedBlob(name, value.numpy())
    options = {"kernel": weights.shape[-1], "engine": "NNPACK"}
    workspace.RunOperatorOnce(core.CreateOperator("Conv", ["x", "w", "b"], "y", **options))
    return [workspace.FetchBlob("y")]


torch.manual_seed(0)
errors = []
for batch, kernel in (1, 1), (1, 3), (16, 3), (16, 5):
    x, weights = torch.randn(batch, 8, 16, 16), torch.randn(8, 8, kernel, kernel)
    plain = conv2d(x.double(), weights.double()).numpy()
    for got in in_torch(x, weights) + in_caffe2(x, weights):
        errors.append(np.abs(got - plain).max() / np.abs(plain).max())
if not errors:
    skip("this build or this CPU has no NNPACK")
worst = np.max(errors)
print("OK" if worst <= TOLERANCE else "BAD", f"error {worst:.1e} against the plain convolution")
