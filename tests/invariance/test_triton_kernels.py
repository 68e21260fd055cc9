"""The kernels for a GPU, without one: in Triton's interpreter, and as far as its compiler goes."""

import os
import random
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
from support import ROOT, fresh, needs, refuses, slow, warns

pytestmark = needs("torch", "triton")
KERNELS = "detsdk._libraries.torch.invariant.kernels"


def interpreted(for_floats, *change):
    from support.triton_interpreter import Gpu

    methods = getattr(import_module(f"{KERNELS}.cuda.variants"), for_floats)
    return import_module(f"{KERNELS}.cuda.kernels").TritonKernels(Gpu(*change), methods)


def run_cases(for_floats, *names):
    """Run cases of `detsdk selftest`, which assert, with these kernels in place of the CPU's."""
    kernels = interpreted(for_floats)
    import_module(KERNELS)._for_cpu = lambda: kernels
    sys.path.insert(0, str(ROOT / "detsdk/_libraries/torch/selftest"))
    for module, function in (name.split(".") for name in names):
        getattr(import_module(f"invariant_{module}"), function)("cpu")
    assert list(import_module(KERNELS).chosen.values()) == [kernels]


@slow
@fresh
def test_the_kernels_are_invariant_and_accurate():
    attention = "attention.in_float32", "attention.in_bfloat16"
    rows = "rows.reductions", "rows.special_values"
    run_cases("IN_DOUBLES", "products.linear_layers", "products.products", *attention, *rows)


@pytest.mark.extended
@fresh
def test_they_are_on_a_gpu_without_quick_doubles():
    attention = "attention.in_float32", "attention.in_float16", "attention.other_heads"
    run_cases("FOR_FLOATS", "products.linear_layers", "products.products", *attention)


def random_calls(pick):
    """Each kernel's name and arguments, with any sizes and strides."""
    import torch

    def size(most=40):
        return pick.choice([1, 8, pick.randint(1, most)])

    def draw(*shape):
        order = pick.sample(range(len(shape)), len(shape))
        x = torch.randn([shape[axis] * 2 for axis in order]).mul(2).to(dtype)
        x = x.permute([order.index(axis) for axis in range(len(shape))])
        x = x[tuple(pick.choice([slice(n), slice(1, None, 2), slice(1)]) for n in shape)]
        return x.expand(shape).contiguous() if pick.random() < 0.4 else x.expand(shape)

    dtype, rows, length = pick.choice([torch.float32, torch.float16]), size(), size()
    columns, queries, keys, heads = size(), size(), size(100), pick.choice([2, 6])
    yield "linear", draw(2, size(300), length), draw(columns, length), draw(columns)
    for name in "product", "filtered":
        yield name, draw(2, 3, rows, length), draw(2, 3, length, columns)
    seen = (draw(2, 1, queries, keys) > pick.choice([0, 3])).expand(-1, heads, -1, -1)
    far_apart = (draw(2, heads, queries, keys) * 50).masked_fill(~seen, -torch.inf)
    parts = draw(2, heads, queries, length), draw(2, 2, keys, length), draw(2, 2, keys, columns)
    yield "attention", *parts, pick.choice([None, seen, far_apart]), pick.random() < 0.5, 0.1
    yield "sums", draw(2, 3, size(1200)), 3, dtype
    yield "softmax", draw(2, 3, size(1200)), pick.random() < 0.5
    affine = (pick.choice([None, draw(length)]) for _ in range(2))
    yield "layer_norm", draw(3, 2, length), *affine, 0.1


@pytest.mark.extended
@fresh
def test_they_agree_with_the_composed_ones_on_any_layout():
    import torch

    kernels, composed = interpreted("IN_DOUBLES"), import_module(KERNELS).Kernels()
    for seed in range(12):
        torch.manual_seed(seed)
        for name, *arguments in random_calls(random.Random(seed)):
            result, expected = (getattr(e, name)(*arguments) for e in (kernels, composed))
            tolerance = 1e-4 if arguments[0].dtype is torch.float32 else 2e-3
            torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance)


@fresh
def test_a_faulty_variant_is_refused_and_a_missing_triton_is_said():
    import torch

    def changed(**constants):
        return lambda variant: variant._replace(constants={**variant.constants, **constants})

    def by_tile(variant):
        return changed(method="chain")(variant) if variant.constants["tile_rows"] > 64 else variant

    x, heads = torch.ones(130, 16).bfloat16(), torch.ones(1, 1, 4, 16)
    kernels = interpreted("FOR_FLOATS", by_tile)
    assert kernels.linear(x[:1], x, None).eq(16).all()
    for _ in range(2):
        with refuses("product .* changed its bits"):
            kernels.linear(x, x, None)
    with refuses("product .* changed its bits"):  # by padding
        interpreted("FOR_FLOATS", changed(method="tf32x3")).product(heads, heads.mT)
    with refuses("attention .* wrong result"):
        interpreted("FOR_FLOATS", changed(width=8)).attention(heads, heads, heads, None, False, 1)

    for name in [each for each in sys.modules if each.startswith(f"{KERNELS}.cuda")]:
        del sys.modules[name]
    sys.modules["triton"] = None
    with warns("slow-kernels.*cuda:0.*triton"):
        assert type(import_module(KERNELS)._for_gpu(torch.device("cuda:0"))).__name__ == "Kernels"


def compile_for(capability, for_floats, dtypes, width, shared_memory):
    import torch
    from triton.backends.compiler import GPUTarget

    os.environ["TRITON_CACHE_DIR"] = os.path.abspath("cache")
    launcher, variants, module = (
        import_module(f"{KERNELS}.cuda.{name}") for name in ("launcher", "variants", "kernels")
    )
    programs = set()

    def compiled(key, _, arguments):
        variant = key[0](*key[1:])
        kernel = launcher.compiled(variant, arguments, GPUTarget("cuda", capability, 32))
        assert kernel.metadata.shared <= shared_memory, variant
        programs.add(kernel.name)

    gpu = SimpleNamespace(processors=2, empty=lambda shape, dtype: torch.empty(shape, dtype=dtype))
    kernels = module.TritonKernels(gpu, getattr(variants, for_floats))
    kernels._run = compiled
    for dtype in dtypes:
        x = torch.empty(1, 1, 256, width, dtype=getattr(torch, dtype))
        for rows in (x, x[:, :, :1]):
            kernels.linear(rows, x[0, 0], x[0, 0, :, 0])
            kernels.product(rows, x[:, :, :width])
        kernels.filtered(x, x[:, :, :width])
        kernels.attention(x, x, x, None, True, 1)
        for mask in (torch.bool, x.dtype):
            kernels.attention(x[:, :, :1], x, x, x.new_empty((1, 1, 1, 256), dtype=mask), False, 1)
        kernels.sums(x, 1, x.dtype)
        kernels.softmax(x, False)
        kernels.layer_norm(x, x[0, 0, 0], None, 1e-5)
    assert programs == {"product", "attention", "sums", "softmax", "layer_norm"}


@slow
@fresh
def test_they_compile_for_an_h100():
    compile_for(90, "IN_DOUBLES", ["float32", "bfloat16"], 64, 227 << 10)


@pytest.mark.extended
@fresh
def test_they_compile_for_other_gpus_and_odd_sizes():
    compile_for(80, "IN_DOUBLES", ["float32"], 128, 163 << 10)
    compile_for(90, "IN_DOUBLES", ["float32", "float16"], 21, 227 << 10)
    for capability in (86, 100, 120):
        compile_for(capability, "FOR_FLOATS", ["float32", "bfloat16"], 128, 99 << 10)
