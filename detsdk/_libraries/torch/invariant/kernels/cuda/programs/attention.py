"""Attention in two passes, in which masked keys change nothing, wherever they are.

The first pass finds each query's highest score. The second adds the weights in fixed point, and the
weighted values one key after the other.
"""

import triton
import triton.language as tl

from detsdk._libraries.torch.invariant.kernels.cuda.programs.arithmetic import (
    INFINITY,
    add_product,
    exp,
    no_sums,
    opaque,
    total_of,
)

#: A score that is this far below the highest has a weight of exactly 0.
_NEGLIGIBLE = tl.constexpr(128.0)
#: The weights' unit in fixed point, which leaves room for 2**28 keys.
_ONE = tl.constexpr(2.0**40)


@triton.jit
def _scores(
    queries, keys, masks, place, ends, end, is_feature, strides, scale, method: tl.constexpr
):
    key_stride, mask_stride = strides
    block = tl.load(keys + place[None, :] * key_stride, is_feature[:, None] & (place < end), 0.0)
    scores = add_product(no_sums(queries.shape[0], place.shape[0], method), queries, block, method)
    scores = (scores * scale.to(scores.dtype)).to(tl.float32)
    is_seen = place[None, :] < ends[:, None]
    if masks is not None:
        term = tl.load(masks + place[None, :] * mask_stride, is_seen, 0)
        if masks.dtype.element_ty == tl.int1:
            is_seen &= term != 0
        else:
            scores += term.to(tl.float32)
            is_seen &= term.to(tl.float32) != -INFINITY
    return tl.where(is_seen, scores, -INFINITY)


@triton.jit
def attention(
    query,
    key,
    value,
    mask,
    result,
    query_batch,
    query_head,
    query_stride,
    key_batch,
    key_head,
    key_stride,
    value_batch,
    value_head,
    value_stride,
    mask_batch,
    mask_head,
    mask_row,
    mask_stride,
    result_batch,
    result_head,
    result_stride,
    groups,
    sharing,
    query_count,
    key_count,
    is_causal,
    scale,
    width: tl.constexpr,
    value_width: tl.constexpr,
    scoring: tl.constexpr,
    mixing: tl.constexpr,
    tile_rows: tl.constexpr,
    step: tl.constexpr,
    tile_width: tl.constexpr,
    tile_value_width: tl.constexpr,
):
    """A tile has some of the queries of the heads that share their keys, query by query."""
    number, down = tl.program_id(0), tl.cdiv(sharing * query_count, tile_rows)
    batch, group = number // down // groups, number // down % groups
    row = (down - 1 - number % down) * tile_rows + tl.arange(0, tile_rows)  # the longest first
    position, head = (row // sharing)[:, None], (group * sharing + row % sharing)[:, None]
    is_row = row < sharing * query_count
    ends = tl.where(is_causal != 0, tl.minimum(row // sharing + 1, key_count), key_count)
    ends = tl.where(is_row, ends, 0).to(tl.int32)
    end, feature = tl.max(ends), tl.arange(0, tile_width)
    is_feature, strides = feature < width, (key_stride, mask_stride)
    query += batch * query_batch + head * query_head + position * query_stride
    queries = tl.load(query + feature[None, :], is_row[:, None] & is_feature[None, :], 0.0)
    keys = key + batch * key_batch + group * key_head + feature[:, None]
    masks = mask
    if mask is not None:
        masks = mask + batch * mask_batch + head * mask_head + position * mask_row

    highest = tl.full((tile_rows,), -INFINITY, tl.float32)
    first, last = tl.zeros((tile_rows,), tl.int32) + end, tl.zeros((tile_rows,), tl.int32)
    for start in range(0, end, step):
        place = start + tl.arange(0, step)
        scores = _scores(
            queries, keys, masks, place, ends, end, is_feature, strides, scale, scoring
        )
        best = tl.max(tl.where(scores == scores, scores, INFINITY), 1)
        first = tl.where(best - highest > _NEGLIGIBLE, start, first)
        last = tl.where(highest - best < _NEGLIGIBLE, start + 1, last)
        highest = tl.maximum(highest, best)

    is_blind = highest == -INFINITY
    shift, channel = tl.where(is_blind, 0.0, highest)[:, None], tl.arange(0, tile_value_width)
    is_channel = channel[None, :] < value_width
    values = value + batch * value_batch + group * value_head + channel[None, :]
    mixed, shares = (
        no_sums(tile_rows, tile_value_width, mixing),
        tl.zeros((tile_rows, step), tl.int64),
    )
    for start in range(tl.min(first), tl.max(last), step):
        place = start + tl.arange(0, step)
        scores = _scores(
            queries, keys, masks, place, ends, end, is_feature, strides, scale, scoring
        )
        weights = exp(scores - shift)
        shares += tl.fma(weights, _ONE, 0.5).to(tl.int64)
        is_value = (place[:, None] < end) & is_channel
        block = tl.load(values + place[:, None] * value_stride, is_value, 0.0)
        if mask is not None and mixing == "doubles":
            weights = opaque(weights)
        mixed = add_product(mixed, weights, block, mixing)

    total = total_of(shares >> 30, shares & (2**30 - 1)) * (2.0**60 / _ONE)
    total = tl.where(is_blind, 1.0, total.to(tl.float32))
    outputs = tl.div_rn(mixed.to(tl.float32), total[:, None])
    outputs = tl.where(is_blind[:, None] | (outputs == 0), 0.0, outputs)
    result += batch * result_batch + head * result_head + position * result_stride
    outputs = outputs.to(result.dtype.element_ty)
    tl.store(result + channel[None, :], outputs, is_row[:, None] & is_channel)
