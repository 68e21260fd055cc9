"""Prints digests of many results, for comparing CPUs. See check_portable.py."""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import json
import math
import platform
import random
from collections.abc import Callable, Iterator
from typing import Any

import detsdk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="+", help="numpy, torch, training, large, tensorflow, jax, ...")
parser.add_argument("--plain", action="store_true", help="lock without portable")
arguments = parser.parse_args()
detsdk.lock(0, portable=not arguments.plain, skip=["audit", "hash-order"])

import numpy as np  # noqa: E402

Results = Iterator[tuple[str, Any]]
ELEMENTWISE = "sqrt exp expm1 log log2 log10 log1p sin cos tan tanh sinh".split()  # noqa: SIM905


def data(*shape: int, dtype: str = "float32", low: float = -1.0) -> Any:
    """Up to 1. It is made from integers, so that it is the same everywhere without the lock too."""
    whole = np.random.default_rng(shape).integers(1, 2**24, shape)
    return (low + (1 - low) * whole / 2**24).astype(dtype)


def numpy_results() -> Results:
    for dtype in "float32", "float64":
        x, a = data(5000, dtype=dtype, low=0), data(150, 131, dtype=dtype)
        for name in *ELEMENTWISE, "arcsin", "arctan", "cbrt", "sum", "std", "cumsum":
            yield f"{name} {dtype}", getattr(np, name)(x)
        yield f"power {dtype}", x ** x[::-1]
        yield f"matmul {dtype}", a @ data(131, 97, dtype=dtype)
        yield f"matvec {dtype}", a @ a[0]
        yield f"dot {dtype}", np.dot(np.tile(x, 9), np.tile(x[::-1], 9))
        yield f"einsum {dtype}", np.einsum("ij,kj->ik", a, a)
        yield f"inv {dtype}", np.linalg.inv(a[:131])
        yield f"svd {dtype}", np.linalg.svd(a[:40, :40])
        yield f"fft {dtype}", np.fft.fft(x)
        yield f"argsort with ties {dtype}", np.argsort(np.round(x * 9))
    yield "normal and gamma", [np.random.randn(999), np.random.default_rng().gamma(2, size=999)]
    yield "math", np.array([math.exp(each) + math.sin(each) for each in x.tolist()])


def with_gradients(function: Callable[..., Any], *arrays: Any) -> list[Any]:
    import torch

    inputs = [torch.as_tensor(each).requires_grad_() for each in arrays]
    output = function(*inputs)
    upstream = torch.from_numpy(data(*output.shape)).to(output.dtype)
    return [output, *torch.autograd.grad(output, inputs, upstream)]


def torch_results() -> Results:
    import torch
    import torch.nn.functional as nn

    for dtype in "float32", "float64":
        x = torch.from_numpy(data(40_000, dtype=dtype, low=0))
        a = torch.from_numpy(data(150, 131, dtype=dtype))
        others = "asin", "acos", "atan", "erf", "erfinv", "rsqrt", "sigmoid", "logit", "sum", "std"
        for name in *ELEMENTWISE, *others:
            yield f"{name} {dtype}", getattr(torch, name)(x)
        yield f"root {dtype}", [x**0.5, x.clone().pow_(0.5), torch.sqrt(x, out=x.new_empty(0))]
        yield f"power {dtype}", x**1.7
        yield f"matmul {dtype}", with_gradients(torch.matmul, a.clone(), data(131, 97, dtype=dtype))
        yield f"dot {dtype}", x @ x
        yield f"logsumexp {dtype}", a.logsumexp(1)
        yield f"cdist {dtype}", torch.cdist(a, a)
        yield f"solve {dtype}", torch.linalg.inv(a[:40, :40])
        yield f"svd {dtype}", torch.linalg.svdvals(a[:40, :40])
        yield f"cholesky {dtype}", [torch.linalg.cholesky(a[:n] @ a[:n].T) for n in (3, 8, 16, 50)]
        yield f"fft {dtype}", torch.fft.rfft(x[:1000])
        yield f"randn {dtype}", torch.randn(5000, dtype=x.dtype)
        yield f"exponential {dtype}", torch.empty_like(x).exponential_()
        yield f"multinomial {dtype}", torch.multinomial(x, 2000)
    rows, images = data(150, 260), data(2, 16, 20, 20)
    for name in "gelu", "silu", "elu", "softplus", "dropout", "normalize":
        yield name, with_gradients(getattr(nn, name), rows)
    layers: dict[str, Any] = {
        "softmax": (lambda x: x.softmax(1) + x.log_softmax(0), rows),
        "layer norm": (lambda x, w: nn.layer_norm(x, [260], w), rows, data(260)),
        "batch norm": (lambda x: nn.batch_norm(x, None, None, training=True), images),
        "linear": (nn.linear, rows, data(33, 260), data(33)),
        "bfloat16 linear": (lambda x, w: x.bfloat16() @ w.bfloat16(), data(9, 99), data(99, 33)),
        "bmm": (torch.bmm, data(2, 70, 90), data(2, 90, 85)),
        "attention": (nn.scaled_dot_product_attention, *[data(2, 2, 40, n) for n in (16, 16, 16)]),
        "conv1d": (nn.conv1d, data(2, 16, 99), data(8, 16, 5)),
        "conv2d": (lambda x, w: nn.conv2d(x, w, None, 1, 1), images, data(24, 16, 3, 3)),
        "depthwise": (lambda x, w: nn.conv2d(x, w, None, 2, 1, 1, 16), images, data(16, 1, 3, 3)),
        "grouped": (lambda x, w: nn.conv2d(x, w, groups=4), images, data(8, 4, 3, 3)),
        "transposed": (nn.conv_transpose2d, images, data(16, 4, 3, 3)),
        "interpolate": (lambda x: nn.interpolate(x, scale_factor=1.5, mode="bilinear"), images),
        "bag": (lambda w: nn.embedding_bag(torch.arange(150).view(5, 30), w), rows),
        "lstm": (lambda x: torch.nn.LSTM(24, 24)(x)[0], data(5, 4, 24)),
    }
    if arguments.plain:
        del layers["lstm"]  # oneDNN's crashes QEMU 7.2
    for name, layer in layers.items():
        yield name, with_gradients(*layer)


def training_results() -> Results:
    import torch
    from torch import nn

    def block(inputs: int, outputs: int, stride: int) -> list[Any]:
        return [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]

    encoder = [nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)]
    transformer = nn.Sequential(nn.Embedding(50, 64), *encoder, nn.Flatten(), nn.Linear(1024, 10))
    pool = nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()
    net = nn.Sequential(*block(3, 16, 1), *block(16, 32, 2), *pool, nn.Linear(512, 10))
    jobs = {
        "transformer": (transformer, torch.randint(50, (8, 16))),
        "convolutional net": (net, torch.from_numpy(data(8, 3, 16, 16))),
    }
    for name, (model, inputs) in jobs.items():
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(1, 6):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), torch.arange(8)).backward()
            optimizer.step()
            yield f"{name}, step {step}", list(model.state_dict().values())
        with torch.no_grad():
            yield f"{name}, inference", model.eval()(inputs)


def large_results() -> Results:
    """Too slow to emulate, and large enough for the caches to matter."""
    import torch

    choose = random.Random(0).choice
    for number in range(80):
        m, k, n = (choose([4, 7, 64, 301, 1024, 3000]) for _ in range(3))
        right = data(n, k).T if number % 2 else data(k, n)
        yield f"matmul {number}", with_gradients(torch.matmul, data(m, k), right)
        yield f"NumPy's matmul {number}", data(m, k) @ right
    for number in range(40):
        sides = choose([7, 14, 28, 56]), choose([1, 3, 5])
        ins, outs, stride = choose([3, 24, 130, 512]), choose([7, 64, 512]), choose([1, 2, 2])
        x = torch.from_numpy(data(2, ins, sides[0], sides[0]))
        x = x.contiguous(memory_format=torch.channels_last) if number % 2 else x
        conv = torch.nn.Conv2d(ins, outs, sides[1], stride, sides[1] // 2)
        yield f"conv2d {number}", with_gradients(conv, x)


def common_results(functions: dict[str, Callable[[Any], Any]]) -> Results:
    for name, function in functions.items():
        yield name, np.asarray(function(data(96, 96, low=0)))


def tensorflow_results() -> Results:
    import tensorflow as tf

    names = "exp", "log", "tanh", "sigmoid", "sqrt", "rsqrt", "reciprocal", "reduce_sum", "softmax"
    kernel = data(3, 3, 8, 8)
    yield from common_results(
        {
            **{name: getattr(tf.math, name) for name in names},
            "matmul": lambda x: tf.matmul(x, x),
            "conv": lambda x: tf.nn.conv2d(x.reshape(2, 24, 24, 8), kernel, 1, "SAME"),
        }
    )


def jax_results() -> Results:
    import jax

    names = "exp", "log", "tanh", "logistic", "sqrt", "rsqrt", "reciprocal"
    yield from common_results(
        {
            **{name: getattr(jax.lax, name) for name in names},
            "sum": jax.numpy.sum,
            "softmax": jax.nn.softmax,
            "matmul": lambda x: jax.numpy.matmul(x, x),
            "conv": lambda x: jax.lax.conv(
                x.reshape(2, 8, 24, 24), data(8, 8, 3, 3), (1, 1), "SAME"
            ),
        }
    )


def onnxruntime_results() -> Results:
    import onnxruntime
    from onnx import TensorProto, helper

    def node(kind: str, *inputs: Any) -> Any:
        feed = {f"x{number}": each for number, each in enumerate(inputs)}
        *given, result = (
            helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in (*feed, "y")
        )
        graph = helper.make_graph([helper.make_node(kind, feed, ["y"])], kind, given, [result])
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)

    x = data(96, 96, low=0)
    for kind in (
        "Exp",
        "Log",
        "Tanh",
        "Sigmoid",
        "Sqrt",
        "Erf",
        "Reciprocal",
        "ReduceSum",
        "Softmax",
    ):
        yield kind, node(kind, x)
    yield "MatMul", node("MatMul", x, x)
    yield "Conv", node("Conv", x.reshape(2, 8, 24, 24), data(8, 8, 3, 3))


def digest(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        raw = " ".join(map(digest, value)).encode()
    elif hasattr(value, "detach"):
        raw = (value.float() if "bfloat" in str(value.dtype) else value).detach().numpy().tobytes()
    else:
        raw = np.asarray(value).tobytes()
    return hashlib.sha256(raw).hexdigest()[:16]


def cpu_signature() -> str | None:
    """Family, model and stepping as this process sees them, so that an emulator's absence shows."""
    if get_leaf := getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None):
        get_leaf.restype = ctypes.POINTER(ctypes.c_uint)
        return hex(get_leaf(0)[0])
    return None


digests = {
    f"{group}: {name}": digest(value)
    for group in arguments.groups
    for name, value in globals()[f"{group}_results"]()
}
versions = {"libc": " ".join(platform.libc_ver()), "numpy": np.__version__}
if {"torch", "training", "large"} & {*arguments.groups}:
    versions["torch"] = __import__("torch").__version__
print(json.dumps({"cpu": cpu_signature(), "versions": versions, "digests": digests}))
