"""The kernels for a GPU, without one: in Triton's interpreter, and as far as its compiler goes."""

import os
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


@fresh
def test_a_faulty_variant_is_refused_and_a_missing_triton_is_said():
    import torch

    def changed(**constants):
        return lambda variant: variant._replace(constants={**variant.constants, **constants})

    def by_tile(variant):
        return changed(method="chain")(variant) if variant.constants["tile_rows"] > 64 else variant

    x, heads = torch.ones(130, 16).bfloat16(), torch.ones(1, 1, 4, 16)
    kernels = interpreted("FOR_FLOATS", by_tile)
    assert kernels.linear(x[:1], x[:8], None).eq(16).all()
    for _ in range(2):
        with refuses("product .* changed its bits"):
            kernels.linear(x, x[:8], None)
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
