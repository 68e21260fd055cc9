"""A kernel whose sum follows its block size, which Triton chooses by timing."""

import torch
import triton
import triton.language as tl

from detsdk._selftest.cases import SkipError, repeats

_ROWS, _LENGTH = 8, 4096
#: So alike that noise decides among them.
_CONFIGS = [triton.Config({"BLOCK": n}, num_warps=w) for n in (2048, 4096) for w in (4, 8, 16)]


@triton.jit
def _row_sums(values, sums, LENGTH: tl.constexpr, BLOCK: tl.constexpr):  # noqa: N803
    row = tl.program_id(0)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, LENGTH, BLOCK):
        total += tl.load(values + row * LENGTH + start + tl.arange(0, BLOCK))
    tl.store(sums + row, tl.sum(total))


@repeats("triton.autotune", calls=3)
def row_sums(device):
    if device != "cuda" or not torch.cuda.is_available():
        raise SkipError("Triton needs a GPU")
    values = torch.randn(_ROWS, _LENGTH, generator=torch.Generator().manual_seed(0)).to(device)
    sums = values.new_zeros(_ROWS)
    triton.autotune(_CONFIGS, key=[])(_row_sums)[(_ROWS,)](values, sums, _LENGTH)
    return [sums.cpu().numpy()]
