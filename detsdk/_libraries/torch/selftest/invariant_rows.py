"""Invariant sums, softmax and norms, and the operations that are made of the kernels."""

import functools

import torch
from invariance_support import FLOATS, Findings, drawing, invariant, misaligned, padded, short
from torch.nn import functional
from torch_support import sized

from detsdk._selftest.cases import check, lock


def _by_rows(found, name, function, x, *others, **options):
    found.same(
        name,
        lambda: function(x)[-1:],
        lambda: function(x[-1:]),
        lambda: function(misaligned(x[-3:]))[-1:],
        *others,
        **options,
    )


def _reductions(found, name, x, weight, bias):
    def total(rows):
        return rows.sum(-1)

    def norm(rows, scale=weight, shift=bias):
        return functional.layer_norm(rows, rows.shape[-1:], scale, shift)

    _by_rows(found, f"{name} sum", total, x, lambda: total(padded(x[-1:], 1, 131, 7, 0, 5)))
    _by_rows(found, f"{name} layer_norm", norm, x)
    found.accurate(f"{name} sum", total, x)
    found.accurate(f"{name} layer_norm", norm, x, weight, bias)
    wider = padded(x[-1:], 1, 131, 7, torch.finfo(x.dtype).min)
    for each in (torch.softmax, torch.log_softmax):
        function, label = functools.partial(each, dim=-1), f"{name} {each.__name__}"
        _by_rows(found, label, function, x, lambda f=function: f(wider)[:, 131:-7])
        found.accurate(label, function, x)


@check()
def reductions(device):
    found = Findings()
    for dtype in FLOATS:
        draw = drawing(device, dtype)
        for rows, width in sized(device, [(300, 50), (300, 576), (40, 50257)], [(17, 50)]):
            parts = draw(rows, width) * 3, draw(width), draw(width)
            _reductions(found, f"{short(dtype)} {width}", *parts)
    return found.summary()


@check()
def special_values(device):
    found, inf, nan = Findings(), torch.inf, torch.nan
    rows = [[1, inf, 2], [inf, -inf, 0], [nan, 1, 2], [-inf] * 3, [0, 0, 0], [3e38, -2e38, 0]]
    x = drawing(device)(1).new_tensor([*rows, [1e-30, 3e-30, 0], [-inf, 0, 1]])
    for function in (torch.sum, torch.softmax, torch.log_softmax):
        with found.attempt(function.__name__):
            expected = function(x.double(), 1).float()
            with invariant():
                result = function(x, 1)
            torch.testing.assert_close(result, expected, atol=0, rtol=1e-6, equal_nan=True)
    return found.summary()


def _operations(draw, channels):
    filters, thin = draw(channels, channels, 3, 3), draw(channels, 1, 3, 3)
    mean, variance = draw(channels), draw(channels).abs() + 1
    places = torch.arange(channels, device=mean.device) % 3

    def index_add(x):
        return torch.zeros_like(x).index_add(1, places, x)

    return {
        "conv2d": lambda x: functional.conv2d(x, filters.to(x), mean.to(x), padding=1),
        "depthwise": lambda x: functional.conv2d(x, thin.to(x), stride=2, groups=channels),
        "conv_transpose2d": lambda x: functional.conv_transpose2d(x, filters.to(x), stride=2),
        "cumsum": lambda x: x.flatten(1).cumsum(1),
        "topk": lambda x: x.flatten(1).round().topk(5).indices.to(x),
        "index_add": index_add,
        "batch_norm": lambda x: functional.batch_norm(x, mean.to(x), variance.to(x)),
        "group_norm": lambda x: functional.group_norm(x, 2, variance.to(x), mean.to(x)),
        "instance_norm": functional.instance_norm,
        "rms_norm": lambda x: functional.rms_norm(x.flatten(1), (x[0].numel(),), eps=1e-6),
        "normalize": lambda x: functional.normalize(x.flatten(1)),
        "pooling": lambda x: functional.adaptive_avg_pool2d(functional.avg_pool2d(x, 2), 1),
        "activations": lambda x: functional.gelu(x) + functional.silu(x) + functional.mish(x),
        "var": lambda x: x.flatten(1).var(1),
        "logsumexp": lambda x: x.logsumexp(1),
    }


@check()
def other_operations(device):
    found, shape = Findings(), sized(device, (33, 32, 24, 24), (4, 4, 6, 6))
    for dtype in FLOATS[:2]:
        draw = drawing(device, dtype)
        x = draw(*shape)
        for name, function in _operations(draw, shape[1]).items():
            _by_rows(found, f"{short(dtype)} {name}", function, x)
            if name != "topk":  # equal values have no one right order
                found.accurate(f"{short(dtype)} {name}", function, x, slack=2)
    return found.summary()


@check("torch.batch-invariance")
def gradients_autocast_and_lock(device):
    found, draw = Findings(), drawing(device)
    batch, length, width = sized(device, (33, 70, 256), (4, 5, 16))
    x, layer = draw(batch, length, width), torch.nn.TransformerEncoderLayer
    model = layer(width, max(1, width // 64), 2 * width, 0.0, batch_first=True).to(device).eval()
    mixed = torch.autocast(device, torch.bfloat16)(model)
    locked = functools.partial(lock, batch_invariant=True)

    def gradient(inputs):
        inputs = inputs.detach().requires_grad_()
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            result = model.to(inputs.dtype)(inputs)
        return torch.autograd.grad(result.sin().sum(), inputs)[0]

    for name, function in (("gradients on", model), ("autocast", mixed)):
        without = torch.no_grad()(function.__call__), torch.inference_mode()(function.__call__)
        _by_rows(found, name, function, x, *(lambda f=each: f(x[-1:]) for each in without))
    _by_rows(found, "lock", model, x, block=locked)
    found.accurate("gradient", gradient, x, slack=2)
    return found.summary()
