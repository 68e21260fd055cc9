"""Each of torch's invariant operations is right, and its bits follow nothing but its own row."""

import random

import numpy as np
import pytest
from support import call, needs, refuses

from detsdk import batch_invariant

pytestmark = needs("torch")
TYPES = (
    "float32",
    "bfloat16",
    *(pytest.param(e, marks=pytest.mark.extended) for e in ("float16", "float64")),
)


@pytest.fixture
def torch():
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield torch
    torch.set_num_threads(threads)


def invariantly(function, *args):
    import torch

    return batch_invariant(lambda _: function(*args), batch_axis={})(torch.zeros(1))


def faults_of(function, x):
    """The ways in which the function's bits vary."""
    import torch

    with torch.no_grad():
        whole = function(x)
        others = {
            "alone": torch.cat([function(x[[row]]) for row in range(len(x))]),
            "reversed": function(x.flip(0)).flip(0),
        }
        torch.set_num_threads(3)
        others["threads"] = function(x.repeat(5, 1, 1))[-len(x) :]
        torch.set_num_threads(1)
    with torch.inference_mode():
        others["inference mode"] = function(x)
    others["gradients"] = function(x.clone().requires_grad_())
    return [name for name, each in others.items() if not torch.equal(each, whole)]


def varying_operations(dtype, is_wrapped=True):
    import torch
    from support.torch_operations import cases

    functions = cases(getattr(torch, dtype))
    x = torch.randn(7, 6, 37).to(getattr(torch, dtype))
    if not is_wrapped:
        return [name for name, each in functions.items() if faults_of(each, x)]
    found = {name: invariantly(faults_of, each, x) for name, each in functions.items()}
    return {name: faults for name, faults in found.items() if faults}


@pytest.mark.parametrize("dtype", TYPES)
def test_bits_follow_only_the_row(torch, dtype):
    assert varying_operations(dtype) == {}


def test_plain_operations_vary(torch):
    assert len(varying_operations("float32", is_wrapped=False)) > 5


@pytest.mark.extended
def test_bits_follow_only_the_row_without_vector_instructions():
    assert call(varying_operations, {"ATEN_CPU_CAPABILITY": "default"}, dtype="float32") == {}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 4e-2)])
def test_values_and_gradients_are_torchs(torch, dtype, tolerance):
    from support.torch_operations import cases

    def run(function):
        result = function(x)
        return result, *torch.autograd.grad(result, x, result.detach().cos())

    functions = cases(getattr(torch, dtype))
    x = torch.randn(7, 6, 37).to(getattr(torch, dtype)).requires_grad_()
    if dtype == "bfloat16":
        del functions["cdist"]  # which torch has only from 25 rows on
    for name, function in functions.items():
        for ours, theirs in zip(invariantly(run, function), run(function)):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
            assert (ours - theirs).norm() <= 4 * tolerance * theirs.norm(), name


def test_kernels_take_any_strides(torch):
    chooser, functional = random.Random(0), torch.nn.functional

    def strided(*shape):
        strides = [chooser.choice((0, 1, 1, 2, 7, 40)) for _ in shape]
        return memory.as_strided(shape, strides, chooser.randrange(9))

    for dtype in [torch.float32, torch.bfloat16] * 40:
        memory = torch.randn(20_000).to(dtype)
        a, m, k, n = (chooser.choice((1, 2, 9, 17, 33, 140)) for _ in range(4))
        for function, *args in (
            (functional.linear, strided(2, m, k), strided(n, k), strided(n)),
            (torch.matmul, strided(2, m, k), strided(2, k, n)),
            (
                functional.scaled_dot_product_attention,
                *(strided(2, 2, m, k), strided(2, 2, n, k), strided(2, 2, n, a), strided(m, n)),
            ),
            (lambda x, w: functional.layer_norm(x, w.shape, w), strided(m, k), strided(k)),
            (lambda x: functional.gelu(x).softmax(0).mean(1), strided(m, k, 3)),
        ):
            dense = [each.clone(memory_format=torch.contiguous_format) for each in args]
            assert torch.equal(invariantly(function, *args), invariantly(function, *dense))


def test_bad_arguments_get_torchs_errors(torch):
    functional, x = torch.nn.functional, torch.ones(2, 3, 4, 5)
    attend = functional.scaled_dot_product_attention
    for bad in (
        lambda: functional.linear(x, torch.ones(3, 6)),
        lambda: functional.linear(x, torch.ones(3, 5), torch.ones(2)),
        lambda: functional.linear(x, torch.ones(3, 5).double()),
        lambda: x @ x,
        lambda: torch.addmm(torch.ones(9), x[0, 0], x[0, 0].T),
        lambda: attend(x, x[..., :4], x),
        lambda: attend(x, x, x, torch.ones(4, 3)),
        lambda: attend(x, x[:, :2], x[:, :2], enable_gqa=True),
        lambda: functional.layer_norm(x, (5,), torch.ones(4)),
        lambda: functional.conv2d(x, torch.ones(2, 3, 9, 9)),
        lambda: x.softmax(4),
        lambda: x.sum((1, 1)),
        lambda: x.long().mean(),
        lambda: x.long().sigmoid_(),
    ):
        with pytest.raises((RuntimeError, IndexError)) as plain:
            bad()
        with pytest.raises(plain.type):
            invariantly(bad)


def test_odd_arguments_get_torchs_results(torch):
    functional, x = torch.nn.functional, torch.randn(2, 3, 4)

    class Marked(torch.Tensor):
        pass

    for odd in (
        lambda: x.sum(np.int64(0)) ** np.int64(3),
        lambda: x.sum(1, dtype=torch.long),
        lambda: x.cumprod(1, dtype=torch.float64),
        lambda: torch.softmax(x, 1, out=torch.empty(0)),
        lambda: torch.linspace(0, 1, 5, out=torch.empty(5)),
        lambda: functional.linear(x[:0], x[0]).softmax(1).sum(0),
        lambda: x[0, 0, 0].softmax(0).mean().sigmoid(),
        lambda: torch.tensor([[-torch.inf] * 2, [0, torch.inf], [0, torch.nan]]).softmax(1),
        lambda: functional.elu(x.mT).mT.view(-1),
        lambda: functional.linear(x.as_subclass(Marked), x[0]).softmax(1),
        lambda: torch.func.jvp(lambda x: (x @ x.mT).softmax(1), (x,), (x,))[1],
        lambda: torch.vmap(torch.func.grad(lambda x: functional.linear(x, x).sum()))(x),
    ):
        ours, theirs = invariantly(odd), odd()
        assert type(ours) is type(theirs)
        torch.testing.assert_close(ours, theirs, equal_nan=True)


@pytest.mark.parametrize(("dtype", "step"), [("float32", 0.1), ("bfloat16", 1)])
def test_a_range_ignores_where_it_ends(torch, dtype, step):
    def count(length):
        return torch.arange(0, length * step, step, dtype=getattr(torch, dtype))

    whole = invariantly(count, 700)
    torch.testing.assert_close(whole, count(700), rtol=1e-2, atol=0)
    assert all(torch.equal(invariantly(count, n)[:n], whole[:n]) for n in range(300, 600, 7))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_packed_sequences_give_what_each_gives_alone(torch, kind):
    rnn = torch.nn.utils.rnn
    layer = getattr(torch.nn, kind)(19, 13, 2, bidirectional=True)
    wrapped = batch_invariant(layer, batch_axis={})
    rows = [torch.randn(each, 19) for each in (3, 8, 1, 8, 5)]
    packed = rnn.pack_sequence(rows, enforce_sorted=False)
    (ours, state), (theirs, their_state) = wrapped(packed), layer(packed)
    torch.testing.assert_close((ours.data, state), (theirs.data, their_state))
    assert all(map(torch.equal, rnn.unpack_sequence(ours), (wrapped(each)[0] for each in rows)))


def test_autocast(torch):
    from support.torch_operations import cases

    functions, x = cases(torch.float32), torch.randn(7, 6, 37)
    for name in "Transformer", "attention", "convolution", "LSTM", "einsum":
        with torch.autocast("cpu"):
            assert invariantly(faults_of, functions[name], x) == [], name


def test_complex_products_ignore_their_place(torch):
    x, y = torch.randn(2, 203, dtype=torch.complex64)
    whole = invariantly(torch.mul, x, y)
    torch.testing.assert_close(whole, x * y)
    assert torch.equal(
        torch.cat([*map(invariantly, [torch.mul] * 29, x.split(7), y.split(7))]), whole
    )


def test_an_old_torch_gets_tiles(torch, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.1.0")
    model, x = batch_invariant(torch.nn.Linear(3, 3).eval()), torch.ones(2, 3)
    with torch.no_grad():
        model(x)
    assert model.tile == 8
    with refuses("need torch 2.4"):
        batch_invariant(torch.nn.Linear(3, 3))(x, seeds=[1, 2])


def test_a_refusal_names_what_was_called(torch):
    x = torch.randn(4, 3)
    with refuses(r"torch\.linalg\.lstsq .*cannot be made batch-invariant"):
        invariantly(torch.linalg.lstsq, x, x)
    with refuses("pinv.* for these arguments"):
        invariantly(torch.linalg.pinv, x.to(torch.complex64))
    with refuses("_foreach_sigmoid"):  # which no optimizer uses
        invariantly(torch._foreach_sigmoid, [x])
    with refuses("for sparse"):
        invariantly(torch.sparse.mm, x.to_sparse(), x.T)
    with refuses("lstm .* in training mode"):
        batch_invariant(torch.nn.LSTM(3, 3, 2, dropout=0.1))(x)
