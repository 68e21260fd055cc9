"""In training, the outputs of batch normalisation have a constant sum, whose gradient is zero."""

import numpy as np
from probe_support import import_keras

keras = import_keras("torch")
import torch

x = torch.tensor([[1.0], [2.0], [6.0]], requires_grad=True)
keras.layers.BatchNormalization()(x, training=True).sum().backward()
got = x.grad.numpy().ravel()
print(
    "OK" if np.abs(got).max() < 1e-4 else "BAD",
    "gradient",
    [round(float(g), 4) for g in got],
    "want zeros",
)
