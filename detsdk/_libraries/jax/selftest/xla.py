"""XLA's kernels, which add with atomics and are chosen by timing."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np

import detsdk
from detsdk._selftest.cases import SkipError, check, lock, repeats

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # other processes share the GPU


def _sized(device, on_gpu, on_cpu):
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
        return on_cpu
    if jax.default_backend() != "gpu":
        raise SkipError("JAX sees no GPU")
    return on_gpu


@functools.cache
def _rand(*shape):
    return jnp.asarray(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32))


@jax.jit
def _totals(values):
    return jnp.zeros(4).at[jnp.arange(len(values)) % 4].add(values)


@repeats("jax.deterministic-ops")
def scatter(device):
    return [_totals(_rand(_sized(device, 200_000, 1000)))]


@jax.jit
def _convolution_gradients(*pair):
    return jax.grad(lambda pair: jnp.square(jax.lax.conv(*pair, (1, 1), "SAME")).sum())(pair)


@repeats("jax.deterministic-ops")
def convolution(device):
    return _convolution_gradients(_rand(_sized(device, 64, 1), 3, 64, 64), _rand(16, 3, 5, 5))


@jax.jit
def _products(left, right):
    narrow = left.astype("bfloat16") @ right.astype("bfloat16")
    return jnp.tanh(left) @ right, narrow.astype("float32")


@repeats("jax.deterministic-ops", calls=1)
def autotuned_products(device):
    depth = _sized(device, 16_384, 16)
    return _products(_rand(48, depth), _rand(depth, 80))


@functools.partial(jax.jit, static_argnums=1)
def _attention_gradient(x, kernel):
    def loss(x):
        return jnp.square(jax.nn.dot_product_attention(x, x, x, implementation=kernel)).sum()

    return jax.grad(loss)(x.astype("bfloat16")).astype("float32")


@repeats("jax.deterministic-ops")
def cudnn_attention(device):
    length, kernel = _sized(device, (4096, "cudnn"), (16, "xla"))
    return [_attention_gradient(_rand(1, length, 2, 64) / 4, kernel)]


@check(fresh=True)
def verify_names_the_function(device):
    report = detsdk.verify(_totals, _rand(_sized(device, 1_000_000, 1000)), runs=8)
    if report.ok and device == "cpu":
        return "it repeats on the CPU"
    assert not report.ok, "it did not vary"
    assert report.divergence.kind == "compiled", str(report)
    return f"names {report.divergence.op}"


@check("jax.tf32", fresh=True)
def tf32(device):
    errors = {}
    for is_on in False, True:
        lock(tf32=is_on)
        square = _rand(*_sized(device, (512, 512), (8, 8)))
        exact = np.float64(square) @ np.float64(square)
        errors[is_on] = np.linalg.norm(np.float64(square @ square) - exact) / np.linalg.norm(exact)
    assert errors[False] < 2e-5, errors
    if errors[True] < 1e-4:
        raise SkipError("this device does not use TF32")
    return f"errors of {errors[True]:.0e} with TF32, and {errors[False]:.0e} without"
