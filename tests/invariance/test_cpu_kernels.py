"""The CPU's kernels: right against float64, and the same bits whatever surrounds a row."""

import os
import random
import shutil
from pathlib import Path

import pytest
from support import fresh, needs, warns

import detsdk

pytestmark = needs("torch")
#: Around the sizes of vectors, tiles and blocks.
SIZES = [1, 2, 3, 5, 8, 13, 16, 25, 33, 64, 97, 130, 257]
LENGTHS = [*SIZES, 300, 768, 801, 1600]
CASES = 25


@pytest.fixture(
    scope="module",
    params=[
        "compiled",
        "composed",
        # The code for other processors, as far as this one can run it.
        pytest.param("plain C", marks=pytest.mark.extended),
        pytest.param("16 lanes", marks=pytest.mark.slow),
    ],
)
def kernels(request):
    import torch

    from detsdk._libraries.torch.invariant import kernels

    before = torch.get_num_threads()
    if request.param == "compiled":
        yield kernels.kernels_for(torch.ones(1))
    elif request.param == "composed":
        yield kernels.Kernels()
    else:
        yield kernels.CompiledKernels(["-O1", "-DLANES=16"] if request.param == "16 lanes" else [])
    torch.set_num_threads(before)


def trials():
    import torch

    for seed in range(CASES):
        draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)
        dtype = draw.choice([torch.float32] * 3 + [torch.bfloat16, torch.float16, torch.float64])

        def values(*shape, generator=generator, dtype=dtype):
            return torch.randn(shape, generator=generator).to(dtype)

        torch.set_num_threads(draw.choice([2, 3, 5]))
        yield draw, values


def on_one_thread():
    import torch

    torch.set_num_threads(1)


def elsewhere(draw, x):
    """The same values, at an odd address and in another order of memory."""
    order = draw.sample(range(x.dim()), x.dim())
    room = x.new_empty(x.numel() + 1)[1:].view([x.shape[each] for each in order])
    return room.permute([order.index(each) for each in range(x.dim())]).copy_(x)


def places(draw, count):
    """Where `count` values go among padding at both ends and between them, and the new length."""
    length = count + draw.choice([0, 1, 7, 150])
    return sorted(draw.sample(range(length), count)), length


def assert_near(found, exact):
    import torch

    unit = {torch.float64: 1e-12, torch.float32: 1e-6}.get(
        found.dtype, torch.finfo(found.dtype).eps
    )
    limit = unit * max(1, exact.abs().max().item())
    assert found.shape == exact.shape
    assert (found.double() - exact).abs().max() <= limit


def assert_same_bits(first, second):
    import torch

    assert torch.equal(*(each.flatten().contiguous().view(torch.uint8) for each in (first, second)))


def test_linear(kernels):
    for draw, values in trials():
        tokens, outputs, features = draw.choice(SIZES), draw.choice(SIZES), draw.choice(LENGTHS)
        x, weight, bias = values(tokens, features), values(outputs, features), values(outputs)
        weight = weight.T.contiguous().T if draw.random() < 0.4 else weight  # as GPT-2's are
        x = x.relu() if draw.random() < 0.5 else x
        whole = kernels.linear(x, weight, bias)
        assert_near(whole, x.double() @ weight.double().T + bias)
        on_one_thread()
        for rows in [draw.randrange(tokens)], draw.choices(range(tokens), k=draw.choice(SIZES)):
            shifted = weight.new_empty(weight.numel() + 1).as_strided(
                weight.shape, weight.stride(), 1
            )
            moved = elsewhere(draw, x[rows]), shifted.copy_(weight), elsewhere(draw, bias)
            assert_same_bits(kernels.linear(*moved), whole[rows])


def test_linear_ignores_zeros_after_the_last_feature(kernels):
    from torch.nn.functional import pad

    for draw, values in trials():
        features, more = draw.choice(LENGTHS), draw.choice(SIZES)
        x, weight = values(draw.choice(SIZES[:8]), features), values(5, features + more)
        found = kernels.linear(pad(x, (0, more)), weight, None)
        assert_same_bits(found, kernels.linear(x, weight[:, :features], None))


def test_pooling_by_a_product_ignores_padding_on_the_left():
    import torch

    pool = detsdk.batch_invariant(lambda states, shares: torch.einsum("bsd,bs->bd", states, shares))
    states, shares = torch.randn(1, 305, 4), torch.rand(1, 305)
    shares[:, :5] = 0
    assert torch.equal(pool(states, shares), pool(states[:, 5:], shares[:, 5:]))


def test_a_product_ignores_zeros_anywhere_on_the_summed_axis(kernels):
    for draw, values in trials():
        rows, length, columns = draw.choice(SIZES), draw.choice(LENGTHS), draw.choice(SIZES)
        left, right = values(2, 1, rows, length), values(2, 1, length, columns)
        left = left.relu() if draw.random() < 0.5 else left
        whole = kernels.product(left, right)
        assert_near(whole, left.double() @ right.double())
        on_one_thread()
        for count in 1, draw.choice(SIZES):
            some, (spread, longer) = draw.choices(range(rows), k=count), places(draw, length)
            kept = draw.randint(1, columns)
            padded, other = values(1, 1, count, longer), values(1, 1, longer, kept)
            draw.choice([padded, other]).zero_()
            padded[..., spread], other[:, :, spread] = left[1:, :, some], right[1:, :, :, :kept]
            found = kernels.product(elsewhere(draw, padded), elsewhere(draw, other))
            assert_same_bits(found, whole[1:, :, some, :kept])


def test_filters_give_a_patch_the_same_among_any_others(kernels):
    for draw, values in trials():
        rows, length, columns = draw.choice(SIZES), draw.choice(LENGTHS), draw.choice(SIZES)
        filters, patches = values(1, 2, rows, length).relu(), values(3, 2, length, columns)
        whole = kernels.filtered(filters.expand(3, -1, -1, -1), patches)
        assert_near(whole, filters.double() @ patches.double())
        on_one_thread()
        some = draw.choices(range(columns), k=draw.choice(SIZES))
        found = kernels.filtered(filters, elsewhere(draw, patches[2:, :, :, some]))
        assert_same_bits(found, whole[2:, :, :, some])


def test_attention_is_the_same_from_a_cache_and_among_masked_keys(kernels):
    import torch

    for draw, values in trials():
        length, width, groups = draw.choice(SIZES), draw.choice(SIZES[:10]), draw.choice([1, 2, 4])
        query, key = values(2, 4, length, width), values(2, groups, length, width)
        value = values(2, groups, length, draw.choice(SIZES[:10]))
        whole = kernels.attention(query, key, value, None, True, width**-0.5)
        exact = [each.double() for each in (query, key, value)]
        attend = torch.nn.functional.scaled_dot_product_attention
        assert_near(whole, attend(*exact, is_causal=True, enable_gqa=True))
        on_one_thread()
        for count in 1, draw.randint(1, length):
            start, (spread, longer) = draw.randint(0, length - count), places(draw, length)
            cache = [values(1, groups, longer, each.shape[3]) for each in (key, value)]
            cache[0][:, :, spread], cache[1][:, :, spread] = key[1:], value[1:]
            mask = torch.zeros(count, longer, dtype=torch.bool)
            mask[:, spread] = torch.ones(count, length, dtype=torch.bool).tril(start)
            if hidden := draw.choice([0, -torch.inf, torch.finfo(query.dtype).min]):
                mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, hidden)
            given = [elsewhere(draw, e) for e in (query[1:, :, start : start + count], *cache)]
            found = kernels.attention(*given, mask.expand(1, 4, -1, -1), False, width**-0.5)
            assert_same_bits(found, whole[1:, :, start : start + count])


def test_sums_softmax_and_norms(kernels):
    import torch

    for draw, values in trials():
        rows, length = draw.choice(SIZES), draw.choice([*LENGTHS, 9000])
        x, weight, bias = values(rows, length), values(length), values(length)
        exact, row, (spread, longer) = x.double(), draw.randrange(rows), places(draw, length)
        total, normal = kernels.sums(x, 3, x.dtype), kernels.layer_norm(x, weight, bias, 0.1)[0]
        shares = [kernels.softmax(x, is_log) for is_log in (False, True)]
        assert_near(total, exact.sum(1, keepdim=True) / 3)
        affine = weight.double(), bias.double()
        assert_near(normal, torch.nn.functional.layer_norm(exact, [length], *affine, 0.1))
        assert_near(shares[0], exact.softmax(1))
        assert_near(shares[1], exact.log_softmax(1))
        on_one_thread()
        assert_same_bits(
            kernels.layer_norm(elsewhere(draw, x[row]), weight, bias, 0.1)[0], normal[row]
        )
        padded = x.new_zeros(longer).index_put((torch.tensor(spread),), x[row])
        assert_same_bits(kernels.sums(padded, 3, x.dtype), total[row])
        padded = x.new_full((longer,), -torch.inf).index_put((torch.tensor(spread),), x[row])
        for is_log, whole in enumerate(shares):
            assert_same_bits(kernels.softmax(padded, bool(is_log))[spread], whole[row])


def test_what_is_not_finite_goes_where_torch_puts_it(kernels):
    import torch
    from torch.nn import functional

    def agree(found, plain):
        torch.testing.assert_close(found, plain, equal_nan=True)

    x = torch.tensor([[0, 1, each] for each in (torch.nan, torch.inf, -torch.inf, 3e38, -3e38)])
    x = torch.cat([x, torch.full((1, 3), -torch.inf)])
    agree(kernels.softmax(x, False), x.softmax(1))
    agree(kernels.softmax(x, True), x.log_softmax(1))
    agree(kernels.linear(x, torch.eye(3), None), x @ torch.eye(3))
    agree(kernels.product(x[None, None], torch.eye(3)[None, None])[0, 0], x @ torch.eye(3))
    query, key = torch.ones(1, 1, 6, 2), torch.ones(1, 1, 3, 2)
    attended = kernels.attention(query, key, key, x[None, None], False, 1)
    assert attended[0, 0, :2].isnan().all()
    agree(
        attended[:, :, 2:],
        functional.scaled_dot_product_attention(query[:, :, 2:], key, key, x[2:]),
    )


def test_activations_are_within_a_few_units_of_the_last_place():
    import torch
    from torch.nn import functional

    from detsdk._libraries.torch.invariant.kernels import kernels_for

    large = torch.logspace(1, 38, 75)
    x = torch.cat([torch.linspace(-10, 10, 100_001), large, -large, torch.tensor([torch.nan])])
    for name, exact in {
        "sigmoid": torch.sigmoid,
        "silu": functional.silu,
        "gelu": functional.gelu,
        "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    }.items():
        found = kernels_for(x).activation(name, x)
        torch.testing.assert_close(
            found.double(), exact(x.double()), rtol=3e-7, atol=1e-7, equal_nan=True
        )
        assert_same_bits(kernels_for(x).activation(name, x[3::7]), found[3::7])


def test_long_sums_are_as_accurate_as_the_best_of_blocked_ones(kernels):
    """One running sum of this many terms would be off by eight times as much."""
    import torch

    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(rows, 16384, generator=generator) for rows in (16, 32))
    exact = x.double() @ weight.double().T
    for found in (
        kernels.linear(x, weight, None),
        kernels.linear(x, weight.T.contiguous().T, None),
        kernels.product(x[None, None], weight.T[None, None]),
    ):
        assert (found - exact).norm() / exact.norm() < 3.5e-7


def test_the_self_test_finds_a_kernel_that_is_wrong_or_follows_the_batch():
    from detsdk._libraries.torch.invariant.kernels import Kernels, self_test

    class Wrong(Kernels):
        def layer_norm(self, x, weight, bias, eps):
            return super().layer_norm(x, weight, bias, 1)

    class Varying(Kernels):
        def linear(self, x, weight, bias):
            return super().linear(x, weight, bias) * (1 + 1e-6 * len(x))

    found = [self_test.first_fault(each(), "cpu") for each in (Kernels, Wrong, Varying)]
    assert found == [None, "layer_norm", "linear"]


def first_use():
    import torch

    model, x = detsdk.batch_invariant(torch.nn.Linear(301, 7)), torch.randn(9, 301)
    assert torch.equal(model(x)[:1], model(x[:1]))


@fresh
def test_without_a_compiler_the_slow_kernels_serve_and_a_damaged_cache_is_not_loaded():
    import torch

    from detsdk._libraries.torch.invariant import kernels

    def afresh(**variables):
        kernels.chosen.clear()
        os.environ.update(variables)
        first_use()
        return kernels.kernels_for(torch.ones(1)).name

    assert afresh() == "compiled C"
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    for copy in "whole", "cut":
        shutil.copytree(Path(home, "detsdk/kernels"), Path(copy, "detsdk/kernels"))
    for path in Path("cut").rglob("*.so"):
        path.write_bytes(path.read_bytes()[:5000])
    assert afresh(CC="no-such-compiler", XDG_CACHE_HOME=os.path.abspath("whole")) == "compiled C"
    with warns("no C compiler was found"):
        assert afresh(XDG_CACHE_HOME=os.path.abspath("cut")) == "torch's own operations"
    with warns("false ended with exit status 1"):
        assert afresh(CC="false") == "torch's own operations"
