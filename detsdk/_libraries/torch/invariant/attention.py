"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from detsdk._libraries.torch.invariant.kernels import kernels_for
from detsdk._libraries.torch.invariant.tensors import PLAIN_TYPES, are_alike, training_refusal
from detsdk._python.modules import loaded

torch = loaded("torch")
#: torch's fused kernels, one of which TorchScript's attention arrives as.
FUSED = frozenset(
    f"_scaled_dot_product_{kind}"
    for kind in (
        *("flash_attention_for_cpu", "flash_attention"),
        *("efficient_attention", "cudnn_attention"),
    )
)


def attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """`scaled_dot_product_attention`."""
    if dropout_p:
        raise training_refusal("Attention with dropout")
    if not are_alike(query, key, value) or min(query.dim(), key.dim(), value.dim()) < 2:
        return NotImplemented
    if not (query.dim() == key.dim() == value.dim() == 4 and _fit(query, key, value, enable_gqa)):
        return _broadcast(query, key, value, attn_mask, is_causal, scale, enable_gqa)
    if attn_mask is not None:
        is_plain = type(attn_mask) in PLAIN_TYPES and attn_mask.device == query.device
        is_plain = is_plain and attn_mask.layout is torch.strided and not attn_mask.is_neg()
        if not is_plain or attn_mask.dtype not in (torch.bool, torch.float32, query.dtype):
            return NotImplemented
        attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
    scale = 1 / math.sqrt(query.shape[3]) if scale is None else scale
    return kernels_for(query).attention(query, key, value, attn_mask, bool(is_causal), scale)


def _fit(query: Any, key: Any, value: Any, is_grouped: bool) -> bool:
    (batch, heads, _, width), (key_batch, groups, keys, key_width) = query.shape, key.shape
    has_heads = heads == groups or (is_grouped and heads % groups == 0)
    is_paired = value.shape[:3] == (batch, groups, keys)
    return bool(has_heads and is_paired and batch == key_batch and width == key_width)


def _broadcast(
    query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: Any, is_grouped: bool
) -> Any:
    """Attention with any number of batch axes, as one with two."""
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        return NotImplemented
    if is_grouped:
        if min(query.dim(), key.dim(), value.dim()) < 3:
            return NotImplemented
        if query.shape[-3] % key.shape[-3] or query.shape[-3] % value.shape[-3]:
            return NotImplemented
        key, value = (e.repeat_interleave(query.shape[-3] // e.shape[-3], -3) for e in (key, value))
    axes = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])

    def folded(x: Any, *matrix: int) -> Any:
        return x.expand(*axes, *matrix).reshape(-1, axes[-1] if axes else 1, *matrix)

    mask = mask if mask is None else folded(mask, query.shape[-2], key.shape[-2])
    parts = [folded(each, *each.shape[-2:]) for each in (query, key, value)]
    result = attend(parts[0], parts[1], parts[2], mask, 0, is_causal, scale=scale)
    return result if result is NotImplemented else result.reshape(*axes, *result.shape[2:])


def in_fused_kernel(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """A fused kernel's results, of which autograd needs the others, with the first replaced."""
    named = {**dict(zip((each.name for each in operator._schema.arguments), args)), **kwargs}
    mask = named.get("attn_mask", named.get("attn_bias"))
    options = mask, named.get("dropout_p", 0.0), named.get("is_causal", False)
    result = attend(args[0], args[1], args[2], *options, scale=named.get("scale"), enable_gqa=True)
    if result is NotImplemented:
        return result
    plain = operator(*args, **kwargs)
    plain[0].copy_(result)
    return plain
