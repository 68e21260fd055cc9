"""Eager kernels whose sums follow the order in which the GPU's blocks finish."""

import torch
import torch.nn.functional as nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_support import Training, gradients, on_host, require, seeded, sized, source_of

import detsdk
from detsdk._selftest.cases import SkipError, lock, repeats


@repeats("torch.seed")
def draws(device):
    require(device)
    return on_host([torch.rand(100, device=device)])


@repeats("torch.generators")
def generator_seed(device):
    require(device)
    generator = torch.Generator(device)
    generator.seed()
    return on_host([torch.rand(100, device=device, generator=generator)])


def _convolutions(device, shapes):
    rand, batch = source_of(device), sized(device, 64, 2)
    layers = [(rand(batch, n, side, side), rand(16, n, width, width)) for n, side, width in shapes]
    return [array for each in layers for array in gradients(nn.conv2d, *each)]


@repeats("torch.algorithms", "torch.cudnn-deterministic")
def convolution(device):
    # cuDNN's choice of algorithm follows the shape, so there are several.
    return _convolutions(device, [(3, 64, 5), (16, 32, 3), (64, 14, 1), (5, 33, 7)])


@repeats("torch.cudnn-benchmark", "torch.cudnn-deterministic")
def convolution_benchmark(device):
    torch.backends.cudnn.benchmark = True
    try:
        if detsdk.status().locked:
            lock()
        return _convolutions(device, [(3, 60, 5), (32, 28, 3), (7, 31, 7)])
    finally:
        torch.backends.cudnn.benchmark = False


def _crowded(device):
    """Many values, and for each one of four places."""
    values = source_of(device)(sized(device, 200_000, 1000))
    return values, torch.arange(len(values), device=device) % 4


@repeats("torch.algorithms")
def index_add(device):
    values, places = _crowded(device)
    return on_host([values.new_zeros(4).index_add_(0, places, values)])


@repeats("torch.algorithms")
def scatter_add(device):
    values, places = _crowded(device)
    return on_host([values.new_zeros(4).scatter_add_(0, places, values)])


@repeats("torch.algorithms")
def scatter_mean(device):
    values, places = _crowded(device)
    return on_host([values.new_zeros(4).scatter_reduce_(0, places, values, "mean")])


@repeats("torch.algorithms")
def index_put(device):
    values, places = _crowded(device)
    last_wins = values.new_zeros(4).index_put_((places,), values)
    return on_host([last_wins, values.new_zeros(4).index_put_((places,), values, accumulate=True)])


@repeats("torch.algorithms")
def gather_backward(device):
    values, places = _crowded(device)
    return gradients(lambda table: table.gather(0, places) * values, values[:4])


@repeats("torch.algorithms")
def embedding_backward(device):
    values, places = _crowded(device)
    table, bags = values[:64].view(4, 16), places.view(-1, 10)
    weights = values.view(-1, 10)
    return [
        *gradients(lambda t: nn.embedding(places, t) * values[:, None], table),
        *gradients(lambda t: nn.embedding_bag(bags, t, mode="sum") * weights[:, :1], table),
    ]


@repeats("torch.algorithms")
def interpolate_backward(device):
    images = source_of(device)(sized(device, 8, 1), 8, 16, 16)
    return gradients(lambda x: nn.interpolate(x, scale_factor=7, mode="bilinear"), images)


@repeats("torch.algorithms")
def cumsum(device):
    try:
        return on_host([source_of(device)(sized(device, 8_000_000, 1000)).cumsum(0)])
    except RuntimeError as error:
        if "deterministic implementation" not in str(error):
            raise
        raise SkipError("this torch refuses it under the lock") from None


@repeats("torch.cublas-workspace")
def products_on_streams(device):
    rand = source_of(device)
    left, right = rand(64, depth := sized(device, 65_536, 64)), rand(depth, 64)
    if device == "cpu":
        return on_host([left @ right])
    torch.cuda.synchronize()
    products = []
    for stream in [torch.cuda.Stream() for _ in range(4)]:
        with torch.cuda.stream(stream):
            products.append(left @ right)
    torch.cuda.synchronize()
    return on_host(products)


def _attention(device, backend, dtype):
    """With few heads and many keys, the backward pass splits the keys among its blocks."""
    rand, length = source_of(device), sized(device, 4096, 32)
    inputs = [rand(1, 2, length, 64).to(dtype) for _ in range(3)]
    # torch passes over a backend that has no deterministic form, as it does for any program.
    order = list(dict.fromkeys([backend, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]))
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 6):
        raise SkipError("this torch cannot rank the backends of attention")
    with sdpa_kernel(order, set_priority=True):
        return gradients(nn.scaled_dot_product_attention, *inputs)


@repeats("torch.algorithms")
def flash_attention(device):
    return _attention(device, SDPBackend.FLASH_ATTENTION, torch.bfloat16)


@repeats("torch.algorithms")
def efficient_attention(device):
    return _attention(device, SDPBackend.EFFICIENT_ATTENTION, torch.float32)


@repeats("torch.algorithms")
def cudnn_attention(device):
    return _attention(device, SDPBackend.CUDNN_ATTENTION, torch.bfloat16)


@repeats("torch.algorithms", "torch.cudnn-deterministic", calls=2)
def mixed_precision_fused_adam(device):
    with seeded(device):
        training = Training(device, fused=True)
        scaler = torch.amp.GradScaler(device, init_scale=256.0)
        for _ in range(4):
            training.optimizer.zero_grad()
            with torch.autocast(device):
                loss = training.loss()
            scaler.scale(loss).backward()
            scaler.step(training.optimizer)
            scaler.update()
        return training.weights()
