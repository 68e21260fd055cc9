"""torch.compile, which adds with atomics and chooses among kernels by timing them."""

import functools
import os
import tempfile

import torch
from torch_support import gradients, sized, source_of

from detsdk._selftest.cases import repeats

# A cache that the processes shared would hide a choice made by timing.
os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


@functools.cache
def _compiled(function, device, mode=None):
    if device == "cpu":  # Inductor would need a C++ compiler, and most of a minute
        return torch.compile(function, backend="aot_eager")
    return torch.compile(function, mode=mode)


def _looked_up(table, places, weights):
    return (table[places] * weights).tanh()


@repeats("torch.algorithms")
def atomics(device):
    rand, count = source_of(device), sized(device, 100_000, 100)
    places, weights = torch.arange(count, device=device) % 4, rand(count, 1)
    compiled = _compiled(_looked_up, device)
    return gradients(lambda table: compiled(table, places, weights), rand(4, 16))


def _normalised(x, weight):
    hidden = torch.nn.functional.layer_norm(x, x.shape[1:])
    return (hidden @ weight).softmax(1), hidden.square().sum(0), x.exp().sum(1)


@repeats("torch.inductor", calls=2)
def max_autotune(device):
    rand, width = source_of(device), sized(device, 5000, 16)
    compiled = _compiled(_normalised, device, "max-autotune-no-cudagraphs")
    return [each.cpu().numpy() for each in compiled(rand(256, width), rand(width, 32) / 100)]
