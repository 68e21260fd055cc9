"""Calls of torch's operations, each of which should treat the rows of `x[7, 6, 37]` apart."""

import torch
from torch import nn
from torch.nn import functional


def cases(dtype):
    torch.manual_seed(0)

    def draw(*shape):
        return (torch.randn(shape) / 2).to(dtype)

    def image(x):
        return x[..., :36].reshape(-1, 6, 6, 6)

    def square(x):
        return x[..., :6].float() / 4 + 3 * torch.eye(6)

    def as_complex(x):
        return torch.view_as_complex(x[..., :36].float().contiguous().view(-1, 6, 18, 2))

    def heads(x):
        return x[..., :36].unflatten(2, (4, 9)).transpose(1, 2)

    def counts(x):
        """More than a half can hold, as when a long text's tokens are counted."""
        return (x[:, 0, :1] > 0) * 2 + 2049

    weight, bias, vector, wide = draw(23, 37), draw(23), draw(37), draw(23, 6, 37)
    learnt, learnt_bias = nn.Parameter(draw(37, 23)), nn.Parameter(bias)
    places, turn = torch.tensor([0, 2, 2, 1, 0, 2]), as_complex(draw(1, 6, 37))
    attention, block = (
        nn.MultiheadAttention(37, 1, batch_first=True),
        nn.Transformer(36, 4, 1, 1, 20, batch_first=True),
    )
    recurrent = {
        "LSTM": nn.LSTM(37, 11, 2, batch_first=True, bidirectional=True),
        "LSTM with projections": nn.LSTM(37, 11, batch_first=True, proj_size=5, bias=False),
        "GRU": nn.GRU(37, 11, 2, batch_first=True, bidirectional=True),
        "RNN": nn.RNN(37, 11, batch_first=True, nonlinearity="relu"),
    }
    of_images = {
        "convolution": nn.Conv2d(6, 10, 3, padding=1),
        "grouped convolution": nn.Conv2d(6, 6, (3, 2), (2, 1), (2, 1), (2, 1), groups=3),
        "transposed convolution": nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2),
        "batch norm": nn.BatchNorm2d(6),
        "group norm": nn.GroupNorm(2, 6),
        "instance norm": nn.InstanceNorm2d(6, affine=True),
        "pooling": nn.Sequential(nn.AvgPool2d(2, 1), nn.MaxPool2d(2, 1), nn.AdaptiveAvgPool2d(3)),
        "global pooling": nn.AdaptiveAvgPool2d(1),
        "bilinear scaling": nn.Upsample(scale_factor=1.5, mode="bilinear"),
        "bicubic scaling": nn.Upsample(size=5, mode="bicubic"),
    }
    for module in (attention, block, *recurrent.values(), *of_images.values()):
        module.to(dtype).eval()
    activations = "gelu silu elu selu mish softplus leaky_relu hardswish logsigmoid sigmoid tanh"
    return {
        **{name: getattr(functional, name) for name in activations.split()},
        **{name: lambda x, m=m: m(x)[0] for name, m in recurrent.items()},
        **{name: lambda x, m=m: m(image(x)) for name, m in of_images.items()},
        "channels last": lambda x: of_images["convolution"](
            image(x).contiguous(memory_format=torch.channels_last)
        ),
        "linear": lambda x: functional.linear(x, weight, bias),
        "linear by keywords": lambda x: functional.linear(input=x, weight=weight, bias=bias),
        "linear of strided rows": lambda x: functional.linear(x.transpose(0, 1), weight, bias)[0],
        "bilinear": lambda x: functional.bilinear(x[..., :6], x, wide, bias),
        "matmul": lambda x: x @ weight.T,
        "matmul of a parameter": lambda x: x @ learnt + x[..., :23] @ learnt[:23].T,
        "addmm of parameters": lambda x: torch.addmm(learnt_bias, x[:, 0], learnt),
        "matmul of a vector": lambda x: x[:, 0] @ vector,
        "bmm": lambda x: torch.bmm(x, x.mT),
        "addmm": lambda x: torch.addmm(bias, x[:, 0], weight.T, beta=0.3, alpha=1.7),
        "einsum": lambda x: torch.einsum("bsd,ed,e->bs", x, weight, bias),
        "tensordot": lambda x: torch.tensordot(x[:, 0, ::2], vector[::2], 1),
        "multi_dot": lambda x: torch.linalg.multi_dot([x[:, 0], weight.T, weight[:, :2]]),
        "attention": lambda x: functional.scaled_dot_product_attention(
            heads(x), heads(x)[:, :2], heads(x)[:, 2:], is_causal=True, enable_gqa=True
        ),
        "masked attention": lambda x: functional.scaled_dot_product_attention(x, x, x, x[..., :6]),
        "MultiheadAttention": lambda x: attention(x, x, x)[0],
        "Transformer": lambda x: block(x[..., :36], x[:, :3, 1:]),
        "layer norm": lambda x: functional.layer_norm(x, (37,), vector, vector),
        "layer norm of two axes": lambda x: functional.layer_norm(x, (6, 37)),
        "rms norm": lambda x: functional.rms_norm(x, (37,), vector),
        "softmax": lambda x: x.softmax(1) + functional.softmax(x, dim=-1),
        "log_softmax": lambda x: torch.log_softmax(x, -1, torch.float32),
        "cross entropy": lambda x: functional.cross_entropy(x, x.argmax(1), reduction="none"),
        "sum": lambda x: x.sum((1, 2)) + x.mean(axis=1)[:, 0],
        "moments": lambda x: x.std(1) + x.var(2, correction=0)[:, :1] + x.logsumexp(1),
        "running": lambda x: x.cumsum(2) + x.cumprod(1) + x.prod(1, keepdim=True),
        "norms": lambda x: functional.normalize(x, dim=2) * x.norm(1, 1, keepdim=True),
        "cosine": lambda x: functional.cosine_similarity(x, vector, dim=2),
        "cdist": lambda x: torch.cdist(x.flatten(0, 1), weight).view(len(x), -1),
        "powers": lambda x: x**2 + x**3 + x.abs() ** 0.3 + 2**x + (x.abs() + 1).rsqrt(),
        "functions of integers": lambda x: x.long().cosh() * (x * 9).long().sigmoid() * x,
        "fused arithmetic": lambda x: x.add(x, alpha=0.3).addcmul(x, x).lerp(x, 0.3),
        "in place": lambda x: x.clone().add_(x, alpha=0.3).sigmoid_(),
        "divided by a count": lambda x: x[:, 0] / counts(x),
        "times a count": lambda x: x[:, 0] * counts(x) / 2048,
        "index_add": lambda x: torch.zeros_like(x).index_add_(1, places, x, alpha=0.3),
        "scatter_add": lambda x: x.scatter_add(1, places[:, None].expand_as(x), x),
        "top": lambda x: x.topk(3)[0] + x.sort(1)[0][..., :3],
        "grid_sample": lambda x: functional.grid_sample(
            image(x), image(x)[..., :2], "bilinear", "zeros", False
        ),
        "stft": lambda x: (
            x.flatten(1).float().stft(32, window=torch.hann_window(32), return_complex=True).abs()
        ),
        "complex rotation": lambda x: torch.view_as_real(as_complex(x) * turn.conj()),
        "complex products": lambda x: torch.view_as_real((as_complex(x) @ turn[0].mH).sum(1)),
        "inverse": lambda x: torch.linalg.inv(square(x)),
        "determinant": lambda x: torch.linalg.slogdet(square(x))[1],
        "solve": lambda x: torch.linalg.solve(square(x), x.float()),
    }
