"""Invariant attention: decoding, prefill in chunks, padding, windows and both kinds of mask."""

import functools

import torch
from invariance_support import FLOATS, Findings, drawing, misaligned, padded, short
from torch.nn.functional import scaled_dot_product_attention
from torch_support import sized

from detsdk._selftest.cases import check

attend = functools.partial(scaled_dot_product_attention, enable_gqa=True)


def _added(seen, dtype):
    return torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, torch.finfo(dtype).min)


def _masked(found, name, query, key, value, seen):
    length = len(seen)

    def in_chunks(*ends):
        parts = [
            attend(query[:1, :, a:b], key[:1, :, :b], value[:1, :, :b], seen[a:b, :b])
            for a, b in zip((0, *ends), ends)
        ]
        return torch.cat(parts, 2)

    def with_padding(before, after, hole, form=lambda mask: mask):
        keys, values = (padded(e[:1], 2, before, after, 2, hole) for e in (key, value))
        return attend(query[:1], keys, values, form(padded(seen, 1, before, after, False, hole)))

    found.same(
        name,
        lambda: attend(query, key, value, seen)[:1],
        lambda: in_chunks(1, 7, length - 2, length - 1, length),
        lambda: with_padding(5, 2, 0),
        lambda: with_padding(37, 40, 3),
        lambda: with_padding(35, 1, 2, lambda mask: _added(mask, query.dtype)),
    )
    found.accurate(name, attend, query, key, value, seen)


def _causal(found, name, query, key, value, seen):
    found.same(
        name,
        lambda: attend(query, key, value, is_causal=True)[:1, :, -1:],
        lambda: attend(query[:1, :, -1:], key[:1], value[:1]),
        lambda: attend(query[:1, :, -1:], key[:1], value[:1], seen[-1:]),
    )


def _in_type(device, dtype):
    found, draw = Findings(), drawing(device, dtype)
    batch, heads, length, width = sized(device, (5, 6, 333, 64), (2, 2, 37, 16))
    query = draw(batch, length, heads, width).transpose(1, 2)
    key, value = (draw(batch, heads // 2, length, width) for _ in "kv")
    seen = torch.ones(length, length, dtype=torch.bool, device=device).tril()
    _causal(found, f"{short(dtype)} causal", query, key, value, seen)
    _masked(found, f"{short(dtype)} window", query, key, value, seen.triu(-length // 3))
    found.accurate(f"{short(dtype)} decoding", attend, query[:, :, -1:], key, value)
    return found.summary()


@check()
def in_float32(device):
    return _in_type(device, torch.float32)


@check()
def in_bfloat16(device):
    return _in_type(device, torch.bfloat16)


@check()
def in_float16(device):
    return _in_type(device, torch.float16)


def _odd(found, name, query, key, value):
    shifted = misaligned(query)
    found.same(
        name,
        lambda: attend(query, key, value)[-1:, :, -1:],
        lambda: attend(query[-1:, :, -1:], key[-1:], value[-1:]),
        lambda: attend(shifted, key, value.mT.contiguous().mT)[-1:, :, -1:],
    )
    found.accurate(name, attend, query, key, value)


@check()
def other_heads(device):
    found = Findings()
    for dtype in FLOATS[:2]:
        draw = drawing(device, dtype)
        for width, value_width in sized(device, [(20, 12), (128, 128), (256, 256)], [(20, 12)]):
            parts = draw(2, 2, 40, width), draw(2, 1, 50, width), draw(2, 1, 50, value_width)
            _odd(found, f"{short(dtype)} heads of {width}", *parts)
    return found.summary()
