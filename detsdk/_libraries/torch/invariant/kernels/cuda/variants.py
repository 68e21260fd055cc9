"""The tiles and the arithmetic of each program.

The arithmetic is part of the result, and depends only on the type and the GPU. A tile's rows and
columns are not, so they can follow the batch.
"""

from __future__ import annotations

from typing import Any

from detsdk._libraries.torch.invariant.kernels.cuda.launcher import Variant
from detsdk._libraries.torch.invariant.kernels.cuda.programs import attention, product, rows

#: A method for sums that are never padded, and one that adds in order. Float32 is the more accurate
#: in doubles, which the GPUs of data centres have tensor cores for.
Methods = tuple[str, str]
FOR_HALVES, FOR_FLOATS, IN_DOUBLES = (
    ("halves", "chain"),
    ("tf32x3", "chain"),
    ("doubles", "doubles"),
)
IN_ORDER = "chain", "doubles"
#: Rows, columns, terms in a step, warps and stages.
Tile = tuple[int, int, int, int, int]
#: By method, from the smallest. Grouped sums get 64 rows or more, and so always one instruction.
PRODUCT_TILES: dict[str, tuple[Tile, ...]] = {
    "halves": ((64, 32, 128, 4, 4), (64, 64, 64, 4, 4), (128, 128, 64, 8, 3)),
    "tf32x3": ((64, 16, 32, 4, 4), (128, 64, 32, 4, 3)),
    "chain": ((16, 32, 32, 4, 3), (64, 64, 16, 4, 3)),
    "doubles": ((16, 32, 32, 4, 3), (64, 64, 16, 4, 3)),
}
#: Fewer than 64, for the same reason.
FEW_QUERIES, MANY_QUERIES = 16, 32
WIDEST_HEAD = 256
_PRODUCT_ALIGNED = """
    left right result length left_stride right_stride left_outer left_inner right_outer right_inner
"""
_ATTENTION_ALIGNED = " ".join(
    f"{name} {name}_batch {name}_head {name}_stride" for name in ("query", "key", "value", "result")
)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def of_product(
    method: str,
    tile: Tile,
    is_transposed: bool,
    has_whole_terms: bool,
    has_whole_rows: bool,
    *_: Any,
) -> Variant:
    """Whole terms and rows are those that can be read and written in vectors."""
    constants = dict(zip(("tile_rows", "tile_columns", "step"), tile))
    aligned = f"{_PRODUCT_ALIGNED * has_whole_terms} {'columns' * has_whole_rows}"
    choices = {"is_transposed": is_transposed, "method": method}
    return Variant(product.product, {**choices, **constants}, aligned, *tile[3:])


def of_attention(
    methods: Methods,
    tile_rows: int,
    width: int,
    value_width: int,
    is_aligned: bool,
    *_: Any,
) -> Variant:
    """The methods are those for the scores and for the values."""
    constants = {
        "width": width,
        "value_width": value_width,
        "scoring": methods[0],
        "mixing": methods[1],
        "tile_rows": tile_rows,
        "step": 32,
        "tile_width": max(16, _power_of_two(width)),
        "tile_value_width": max(16, _power_of_two(value_width)),
    }
    return Variant(attention.attention, constants, _ATTENTION_ALIGNED * is_aligned)


def row_tile(width: int) -> tuple[int, int]:
    """The rows that a program of `sums` or `softmax` takes, and the columns in a step."""
    return (16, 32) if width <= 128 else (1, 512) if width <= 8192 else (1, 4096)


def _of_rows(program: Any, tile: tuple[int, int]) -> Variant:
    constants = {"tile_rows": tile[0], "step": tile[1]}
    return Variant(program, constants, warps=max(4, tile[1] // 256))


def of_sums(tile: tuple[int, int], *_: Any) -> Variant:
    """For a tile from `row_tile`."""
    return _of_rows(rows.sums, tile)


def of_softmax(tile: tuple[int, int], *_: Any) -> Variant:
    """For a tile from `row_tile`."""
    return _of_rows(rows.softmax, tile)


def of_layer_norm(width: int, *_: Any) -> Variant:
    """Nothing but the width has a say, not even alignment."""
    step = min(max(128, _power_of_two(width)), 4096)
    return Variant(rows.layer_norm, {"step": step}, warps=min(step // 128, 16))
