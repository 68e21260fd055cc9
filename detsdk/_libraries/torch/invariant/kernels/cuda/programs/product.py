"""Matrix products. One program sums all the terms of its results, from first to last."""

import triton
import triton.language as tl

from detsdk._libraries.torch.invariant.kernels.cuda.programs.arithmetic import add_product, no_sums

#: So many tiles of rows take their turns at the same columns, which then stay in the cache.
_BAND = tl.constexpr(8)


@triton.jit
def product(
    left,
    right,
    bias,
    result,
    rows,
    columns,
    length,
    left_stride,
    right_stride,
    inner,
    left_outer,
    left_inner,
    right_outer,
    right_inner,
    is_transposed: tl.constexpr,
    method: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
    step: tl.constexpr,
):
    """The terms are adjacent in `left`, and in `right` if that is transposed."""
    down, across = (
        tl.cdiv(rows, tile_rows).to(tl.int32),
        tl.cdiv(columns, tile_columns).to(tl.int32),
    )
    matrix, tile = tl.program_id(0) // (down * across), tl.program_id(0) % (down * across)
    top, place = tile // (_BAND * across) * _BAND, tile % (_BAND * across)
    height = tl.minimum(down - top, _BAND)
    row = (top + place % height).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)[:, None]
    column = (place // height).to(tl.int64) * tile_columns + tl.arange(0, tile_columns)[None, :]
    term = tl.arange(0, step)
    left += matrix // inner * left_outer + matrix % inner * left_inner
    right += matrix // inner * right_outer + matrix % inner * right_inner
    lefts = left + row * left_stride + term[None, :]
    if is_transposed:
        rights, advance = right + column * right_stride + term[:, None], step
    else:
        rights, advance = right + term[:, None] * right_stride + column, step * right_stride
    total = no_sums(tile_rows, tile_columns, method)
    for start in range(0, length, step):
        is_term = term < tl.minimum(length - start, step).to(tl.int32)
        a = tl.load(lefts, (row < rows) & is_term[None, :], 0.0)
        b = tl.load(rights, is_term[:, None] & (column < columns), 0.0)
        total = add_product(total, a, b, method)
        lefts += step
        rights += advance
    if bias is not None:
        total += tl.load(bias + column, column < columns, 0.0).to(tl.float32)
    total = total.to(tl.float32)
    total = tl.where(total == 0, 0.0, total)  # the sign of a zero can depend on padding
    places = result + (matrix * rows + row) * columns + column
    tl.store(places, total.to(result.dtype.element_ty), (row < rows) & (column < columns))
