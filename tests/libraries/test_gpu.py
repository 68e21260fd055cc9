"""`pytest -m gpu`: kernels that add with atomics. The same work also runs on the CPU everywhere."""

import hashlib

import pytest
from support import call, needs

import detsdk

RUNS = 8
#: Or JAX would take most of the GPU's memory from the other tests.
SHARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
TORCH_OPS = {
    "convolution": "aten.convolution_backward",
    "index_add_": "aten.index_add_",
    "scatter_add_": "aten.scatter_add_",
    "attention": "_attention_backward",
}
JAX_OPS = ["scatter", "convolution", "attention"]


def torch_work(name, device):
    import torch
    import torch.nn.functional as nn

    source, scale = torch.Generator().manual_seed(0), 16 if device == "cuda" else 1

    def rand(*shape):
        return torch.randn(shape, generator=source).to(device)

    def gradients(function, *inputs):
        inputs = [each.detach().requires_grad_() for each in inputs]
        return torch.autograd.grad(function(*inputs).square().sum(), inputs)

    values = rand(100_000 * scale)
    places = torch.arange(len(values), device=device) % 4
    # cuDNN's choice of algorithm follows the shape, so there are several.
    layers = [
        (rand(4 * scale, channels, side, side), rand(16, channels, width, width))
        for channels, side, width in ((3, 64, 5), (16, 32, 3), (64, 14, 1), (5, 33, 7))
    ]
    # With few heads and many keys, the backward pass splits the keys among its blocks.
    query, key, value = (rand(1, 2, 256 * scale, 64) for _ in range(3))
    return {
        "convolution": lambda: [g for each in layers for g in gradients(nn.conv2d, *each)],
        "index_add_": lambda: [values.new_zeros(4).index_add_(0, places, values)],
        "scatter_add_": lambda: [values.new_zeros(4).scatter_add_(0, places, values)],
        "attention": lambda: gradients(nn.scaled_dot_product_attention, query, key, value),
    }[name]


def jax_work(name, device):
    import jax
    import jax.numpy as jnp

    is_gpu = device == "cuda"
    scale = 16 if is_gpu else 1

    def rand(*shape):
        return jax.random.normal(jax.random.key(sum(shape)), shape)

    def scatter(values):
        return [jnp.zeros(4).at[jnp.arange(len(values)) % 4].add(values)]

    def convolution(*pair):
        return jax.grad(lambda pair: jnp.square(jax.lax.conv(*pair, (1, 1), "SAME")).sum())(pair)

    def attention(x):
        def loss(x):  # XLA's own attention has no atomics
            kernel = "cudnn" if is_gpu else "xla"
            return jax.nn.dot_product_attention(x, x, x, implementation=kernel).astype("f4").sum()

        return [jax.grad(loss)(x.astype("bfloat16")).astype("f4")]

    function, inputs = {
        "scatter": (scatter, [rand(100_000 * scale)]),
        "convolution": (convolution, [rand(4 * scale, 3, 64, 64), rand(16, 3, 5, 5)]),
        "attention": (attention, [rand(1, 256 * scale, 2, 64)]),
    }[name]
    compiled = jax.jit(function)
    return lambda: compiled(*inputs)


def has_cuda(library):
    module = __import__(library)
    return module.cuda.is_available() if library == "torch" else module.default_backend() == "gpu"


def digests(library, names, locked, device="cuda"):
    if locked:
        detsdk.lock(0, skip=["audit"])
    import numpy as np

    def digest(arrays):
        parts = [np.asarray(each.cpu() if library == "torch" else each) for each in arrays]
        assert all(np.isfinite(each).all() and each.any() for each in parts)
        return hashlib.sha256(b"".join(each.tobytes() for each in parts)).hexdigest()

    works = [globals()[f"{library}_work"](name, device) for name in names]
    found = [[digest(work()) for _ in range(RUNS)] for work in works]
    assert not locked or detsdk.status()
    return found


def divergence(library, name, locked):
    if locked:
        detsdk.lock(0, skip=["audit"])
    report = detsdk.verify(globals()[f"{library}_work"](name, "cuda"), runs=RUNS)
    return None if report else [report.divergence.kind, report.divergence.op]


def distinct_in_two_processes(library, name, locked):
    """An autotuner chooses once in each."""
    found = [call(digests, SHARING, library=library, names=[name], locked=locked) for _ in range(2)]
    return [set(each[0]) for each in found]


@pytest.fixture(scope="module")
def libraries_with_cuda():
    return {}


@pytest.fixture
def library(request, libraries_with_cuda):
    [name] = request.node.get_closest_marker("needs").args
    if name not in libraries_with_cuda:
        libraries_with_cuda[name] = call(has_cuda, SHARING, library=name)
    if not libraries_with_cuda[name]:
        pytest.skip("needs a CUDA device")
    return name


@pytest.mark.gpu
@needs("torch")
@pytest.mark.parametrize("name", TORCH_OPS)
def test_torch_varies_without_the_lock_and_repeats_with_it(library, name):
    assert len(set.union(*distinct_in_two_processes(library, name, locked=True))) == 1
    assert len(set.union(*distinct_in_two_processes(library, name, locked=False))) > 1


@pytest.mark.gpu
@needs("torch")
@pytest.mark.parametrize("name", TORCH_OPS)
def test_verify_names_torchs_operation(library, name):
    kind, operation = call(divergence, library=library, name=name, locked=False)
    assert (kind, operation.endswith(TORCH_OPS[name])) == ("kernel", True), operation
    assert call(divergence, library=library, name=name, locked=True) is None


@pytest.mark.gpu
@needs("jax")
@pytest.mark.parametrize("name", JAX_OPS)
def test_jax_repeats_with_the_lock_and_verify_names_what_varies_without(library, name):
    assert len(set.union(*distinct_in_two_processes(library, name, locked=True))) == 1
    first, _ = distinct_in_two_processes(library, name, locked=False)
    if len(first) == 1 and name != "scatter":
        pytest.skip("XLA has chosen a kernel that repeats on this GPU")
    found = call(divergence, SHARING, library=library, name=name, locked=False)
    assert found == ["compiled", f"jax.jit({name})"]


@pytest.mark.parametrize(
    ("library", "names"),
    [
        pytest.param("torch", [*TORCH_OPS], marks=needs("torch"), id="torch"),
        pytest.param("jax", JAX_OPS, marks=needs("jax"), id="jax"),
    ],
)
def test_the_same_work_repeats_on_the_cpu(library, names):
    found = call(digests, library=library, names=names, locked=True, device="cpu")
    assert [len(set(each)) for each in found] == [1] * len(names)
