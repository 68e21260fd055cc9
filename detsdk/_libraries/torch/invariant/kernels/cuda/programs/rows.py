"""Sums, softmax and layer normalisation along the rows of a contiguous matrix."""

import triton
import triton.language as tl

from detsdk._libraries.torch.invariant.kernels.cuda.programs.arithmetic import (
    INFINITY,
    exp,
    limbs,
    total_of,
)


@triton.jit
def _loaded(lines, start, widths, fill: tl.constexpr, step: tl.constexpr):
    column = start + tl.arange(0, step)[None, :]
    return tl.load(lines + column, column < widths, fill).to(tl.float32)


@triton.jit
def sums(x, result, rows, width, divisor, tile_rows: tl.constexpr, step: tl.constexpr):
    """Adds in fixed point, with 60 bits below the row's largest value."""
    row = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
    lines, widths = x + row[:, None] * width, tl.where(row < rows, width, 0)[:, None]
    largest = tl.zeros((tile_rows, step), tl.float32)
    unbounded = tl.zeros((tile_rows, step), tl.float32)
    for start in range(0, width, step):
        values = _loaded(lines, start, widths, 0.0, step)
        largest = tl.maximum(largest, tl.abs(values))
        unbounded += tl.where(tl.abs(values) < INFINITY, 0.0, values)
    exponent = tl.max(largest, 1).to(tl.int32, bitcast=True) >> 23
    scale = (tl.maximum(254 - exponent, 1) << 23).to(tl.float32, bitcast=True)
    scale = tl.where(exponent < 254, scale, scale * 0.5)
    high, low = tl.zeros((tile_rows, step), tl.int64), tl.zeros((tile_rows, step), tl.int64)
    for start in range(0, width, step):
        more_high, more_low = limbs(_loaded(lines, start, widths, 0.0, step) * scale[:, None])
        high += more_high
        low += more_low
    total = (total_of(high, low) / scale.to(tl.float64) / divisor).to(tl.float32)
    special = tl.sum(unbounded, 1)
    total = tl.where(special == 0, total, special)
    tl.store(result + row, total.to(result.dtype.element_ty), row < rows)


@triton.jit
def softmax(x, result, rows, width, is_log, tile_rows: tl.constexpr, step: tl.constexpr):
    """Finds the largest score first, so that no sum is ever scaled again."""
    row = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)[:, None]
    lines, widths = x + row * width, tl.where(row < rows, width, 0)
    largest = tl.full((tile_rows, step), -INFINITY, tl.float32)
    for start in range(0, width, step):
        values = _loaded(lines, start, widths, -INFINITY, step)
        largest = tl.maximum(largest, tl.where(values == values, values, INFINITY))
    highest = tl.max(largest, 1)[:, None]
    highest = tl.where(tl.abs(highest) < INFINITY, highest, highest - highest)  # or else NaN
    high, low = tl.zeros((tile_rows, step), tl.int64), tl.zeros((tile_rows, step), tl.int64)
    for start in range(0, width, step):
        more_high, more_low = limbs(exp(_loaded(lines, start, widths, -INFINITY, step) - highest))
        high += more_high
        low += more_low
    total = total_of(high, low)[:, None]
    logarithm, divisor = tl.log(total).to(tl.float32), total.to(tl.float32)
    for start in range(0, width, step):
        shifted = _loaded(lines, start, widths, -INFINITY, step) - highest
        values = shifted - logarithm if is_log != 0 else tl.div_rn(exp(shifted), divisor)
        column = start + tl.arange(0, step)[None, :]
        tl.store(result + row * width + column, values, column < widths)


@triton.jit
def layer_norm(x, weight, bias, result, means, inverses, width, eps, step: tl.constexpr):
    """One row. Its sums have an order, so all rows of a width must get the same machine code."""
    row = tl.program_id(0).to(tl.int64)
    line, lanes = x + row * width, tl.zeros((1, step), tl.float32)
    for start in range(0, width, step):
        lanes += _loaded(line, start, width, 0.0, step)
    mean = (tl.sum(lanes).to(tl.float64) / width).to(tl.float32)
    lanes = tl.zeros((1, step), tl.float32)
    for start in range(0, width, step):
        is_inside = start + tl.arange(0, step)[None, :] < width
        centred = tl.where(is_inside, _loaded(line, start, width, 0.0, step) - mean, 0.0)
        lanes = tl.fma(centred, centred, lanes)
    inverse = (1 / tl.sqrt(tl.sum(lanes).to(tl.float64) / width + eps)).to(tl.float32)
    for start in range(0, width, step):
        values = (_loaded(line, start, width, 0.0, step) - mean) * inverse
        if weight is not None and bias is not None:
            scales = _loaded(weight, start, width, 0.0, step)
            values = tl.fma(values, scales, _loaded(bias, start, width, 0.0, step))
        elif weight is not None:
            values *= _loaded(weight, start, width, 0.0, step)
        elif bias is not None:
            values += _loaded(bias, start, width, 0.0, step)
        column = start + tl.arange(0, step)[None, :]
        tl.store(result + row * width + column, values.to(result.dtype.element_ty), column < width)
    tl.store(means + row, mean)
    tl.store(inverses + row, inverse)
