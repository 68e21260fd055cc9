"""The wrapper around a torch model: what it chooses, what it checks, and where it can be used."""

import asyncio
import collections
import copy
import itertools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import call, needs, refuses, warns
from support.serving import PROMPTS, language_model, padded

import detsdk
from detsdk import batch_invariant

pytestmark = needs("torch")


@pytest.fixture
def net(torch):
    return torch.nn.Sequential(torch.nn.Linear(301, 50), torch.nn.GELU(), torch.nn.Linear(50, 7))


@pytest.fixture
def x(torch):
    return torch.randn(9, 301)


@pytest.fixture
def expected(net, x):
    """The invariant result, which the plain model does not give."""
    result = batch_invariant(net)(x).detach()
    assert not result.equal(net(x))
    return result


def test_a_torch_model_gets_operations_however_it_is_held(torch, net, x, expected):
    class Service:
        def load(self):
            self.model = net
            return self

        def predict(self, rows):
            return self.model(torch.as_tensor(rows))

        def embed(self, rows):
            return self.model(rows)

    service = batch_invariant(Service()).load()
    assert service.embed(x).equal(expected)
    assert service.predict(x.numpy()).equal(expected)
    given = batch_invariant(lambda model, rows: model(torch.from_numpy(rows)))
    assert given(net, x.numpy()).equal(expected)
    inner = batch_invariant(net)
    for each in batch_invariant(inner), batch_invariant(lambda rows: inner(rows)), inner.forward:
        assert batch_invariant(each)(x).equal(expected)
    for each in pickle.loads(pickle.dumps(inner)), copy.deepcopy(inner):
        assert each(x).equal(expected)
        assert each.tile is None


def test_a_model_that_also_computes_elsewhere_gets_tiles_or_is_refused(torch, net, x):
    index = np.random.default_rng(0).standard_normal((7, 5), "float32")
    search = batch_invariant(lambda rows: net(rows).numpy() @ index)
    assert np.array_equal(search(x)[:1], search(x[:1]))
    assert search.tile

    class Hidden(torch.nn.Module):
        def forward(self, rows):
            values = rows.numpy()
            return torch.from_numpy(values if len(rows) == 1 else np.nextafter(values, 9))

    with refuses("computes outside PyTorch"):
        batch_invariant(Hidden())(x)


def test_a_model_is_checked_once_and_not_for_each_shape(torch):
    layer = torch.nn.Linear(8, 8)

    def model(x):
        with open("calls", "a") as log:  # in a variable, the count would be the model's state
            log.write(".")
        return layer(x).mean(1)

    for tile, rows, calls in (None, 1, 40), (None, 3, 42), (1, 1, 44):
        Path("calls").write_text("")
        wrapped = batch_invariant(model, tile=tile)
        for length in range(5, 45):
            wrapped(torch.randn(rows, length, 8))
        assert len(Path("calls").read_text()) == calls


@pytest.mark.parametrize(
    "mixed",
    [
        lambda y: y - y.mean(0),
        lambda y: y / y.max(),
        lambda y: y.cumsum(0),
        lambda y: {"scores": (y.softmax(0), None)},
        lambda y: (y / len(y)).tolist(),
    ],
)
def test_a_model_that_mixes_its_rows_is_refused_from_then_on(torch, net, x, mixed):
    wrapped = batch_invariant(lambda rows: mixed(net(rows)))
    for _ in range(5):  # a warm-up shows nothing
        wrapped(x[:1])
        wrapped(torch.zeros_like(x))
    for rows in x, x[:1]:
        with refuses("depends on the other rows"):
            wrapped(rows)
    batch_invariant(lambda rows: mixed(net(rows)), batch_axis={})(x)


def stateful_models(torch, net):
    """Functions that each return their state too."""
    steps, seen, window = itertools.count(), {}, collections.deque(maxlen=1)
    total, own, array = torch.zeros(()), np.random.default_rng(0), np.zeros(1)
    note = (history := []).append
    count = history.__len__
    with torch.inference_mode():
        untracked = torch.zeros(())

    class Counting(torch.nn.Module):
        calls = 0

        def forward(self, rows):
            self.calls += 1
            return net(rows), self.calls

    def learning(rows):
        net(rows).sum().backward()
        return rows, round(float(net[2].bias.grad[0]))

    return [
        Counting(),
        learning,
        lambda rows: (net(rows), note(0), count()),
        lambda rows: (net(rows), next(steps)),
        lambda rows: (net(rows), seen.setdefault(len(seen), len(seen))),
        lambda rows: (net(rows), [*window], window.append(len(rows))),
        lambda rows: (net(rows), float(total.data.add_(1))),
        torch.inference_mode()(lambda rows: (net(rows), float(untracked.add_(1)))),
        lambda rows: (net(rows), np.add(array, 1, out=array).tolist()),
        lambda rows: (net(rows), own.random()),
        lambda rows: (net(rows), random.random()),
        lambda rows: (net(rows), np.random.rand()),
        lambda rows: (net(rows), float(torch.rand(()))),
    ]


def test_the_check_leaves_state_gradients_and_random_numbers_alone(torch, net, x):
    def states(wrap):
        torch.manual_seed(1)
        random.seed(1)
        np.random.seed(1)
        models = map(wrap, stateful_models(torch, copy.deepcopy(net)))
        return [[model(x)[1:] for _ in range(5)] for model in models]

    assert states(batch_invariant) == states(lambda model: model)


def padded_to_nine(texts, like):
    """As `generate` does under `max_length`."""
    longest = max(map(len, texts))
    rows = [[0] * (longest - len(each)) + [1] * len(each) + [2] * (9 - longest) for each in texts]
    return like.new_tensor(rows).long()


def test_the_check_refuses_no_model_that_keeps_its_rows_apart(torch, net, x):
    square, shared = torch.randn(3, 3), torch.randn(3)
    assert batch_invariant(torch.mul)(square, shared).equal(square * shared)
    scaled = batch_invariant(lambda rows, by: torch.stack([r * n for r, n in zip(rows, by)]))
    scaled(x, list(range(9)))
    batch_invariant(lambda rows, by: rows * by(torch.arange(len(rows)))[:, None])(x, torch.neg)
    tokens = batch_invariant(lambda texts: padded_to_nine(texts, x))
    assert tokens(["abc", "d"]).tolist() == [[1] * 3 + [2] * 6, [0, 0, 1] + [2] * 6]
    with warns("could not test"):
        batch_invariant(lambda rows: net(rows.view(9, 301)))(x)


def test_gradients_flow_also_through_a_checkpoint(torch, net, x):
    from torch.utils.checkpoint import checkpoint

    def gradients(model):
        rows = x.clone().requires_grad_()
        return torch.autograd.grad(model(rows).square().sum(), [rows, *net.parameters()])

    for model in net, lambda rows: checkpoint(net, rows, use_reentrant=False):
        torch.testing.assert_close(gradients(batch_invariant(model)), gradients(net))


def test_methods_that_train_or_set_weights_are_the_models_own(torch, x):
    class Model(torch.nn.Linear):
        def fit(self, rows):
            return torch.nn.functional.dropout(rows)

    wrapped = batch_invariant(Model(301, 2))
    wrapped(x)
    assert (wrapped.fit(x) == 0).any()
    assert wrapped.apply(lambda each: torch.nn.init.orthogonal_(each.weight)) is wrapped
    wrapped.reset_parameters()


def test_work_that_is_still_to_come(torch, net, x, expected):
    for lazy in lambda rows: (net(row) for row in rows), lambda rows: map(net, rows):
        rows = []
        for row in batch_invariant(lazy)(x):
            assert not net(x).equal(expected)
            rows.append(row)
        assert torch.stack(rows).equal(expected)

    async def later(rows):
        return net(rows)

    with refuses("cannot wrap an async function"):
        batch_invariant(later)(x)


def test_many_threads_share_a_wrapper_and_others_are_left_plain(torch, net, x, expected):
    wrapped, plain = batch_invariant(net), net(x)

    def is_right(number):
        rows = random.Random(number).sample(range(9), 1 + number % 9)
        return wrapped(x[rows]).equal(expected[rows]) and net(x).equal(plain)

    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(is_right, range(200)))


def test_a_block_holds_for_its_own_task_only(torch, net, x, expected):
    plain, wrapped = net(x), batch_invariant(lambda rows: rows + torch.rand_like(rows))

    async def request(seed):
        with detsdk.request_seeds([seed]):
            await asyncio.sleep(0)
            assert net(x).equal(expected)
            return await asyncio.to_thread(wrapped, x[:1])

    async def bystander():
        return net(x)

    async def serve():
        return await asyncio.gather(request(1), request(2), bystander(), request(1))

    first, second, beside, again = asyncio.run(serve())
    assert (first.equal(again), first.equal(second), beside.equal(plain)) == (True, False, True)
    assert net(x).equal(plain)


@needs("transformers")
def test_single_rows_ignore_padding_and_take_what_the_operations_refuse(torch, x):
    model = language_model()
    single = batch_invariant(lambda **batch: model(**batch).logits[:, -1], tile=1)
    together = single(**padded(PROMPTS))
    assert together.equal(torch.cat([single(**padded([each])) for each in PROMPTS]))
    assert together.equal(batch_invariant(model)(**padded(PROMPTS)).logits[:, -1])
    assert not batch_invariant(lambda rows: rows - rows.mean(0), tile=1)(x).any()

    @torch.library.custom_op("serving::twice", mutates_args=())
    def twice(rows: torch.Tensor) -> torch.Tensor:
        return rows * 2

    with refuses("serving.twice"):
        batch_invariant(lambda rows: twice(rows))(x)
    assert batch_invariant(lambda rows: twice(rows), tile=1)(x).equal(x * 2)


@needs("transformers")
def test_a_language_model_is_checked_and_its_cache_is_left_alone(torch):
    from transformers import DynamicCache

    model, batch, cache = language_model(), padded(PROMPTS), DynamicCache()
    tokens = batch["input_ids"]
    batch_invariant(lambda tokens, kept: model(tokens, past_key_values=kept))(tokens, cache)
    batch_invariant(lambda tokens: model(tokens, past_key_values=cache).logits)(tokens)
    assert cache.get_seq_length() == 14
    model.model.norm.register_forward_hook(lambda _, __, hidden: hidden - hidden.mean(0))
    mixing = batch_invariant(model)
    with refuses("depends on the other rows"):
        [mixing(**batch) for _ in range(2)]


def keras_on_torch():
    import keras

    model = keras.Sequential(
        [keras.Input((301,)), keras.layers.Dropout(0.5), keras.layers.Dense(7)]
    )
    wrapped, x = batch_invariant(model), np.random.rand(9, 301).astype("float32")
    wrapped.compile("sgd", "mse")
    wrapped.fit(x, x[:, :7], verbose=0)
    together, alone = wrapped.predict(x, verbose=0), wrapped(x[:1]).detach().numpy()
    return np.array_equal(together[:1], alone), wrapped.tile


@needs("keras")
@pytest.mark.extended
def test_keras_on_torch_gets_operations():
    assert call(keras_on_torch, env={"KERAS_BACKEND": "torch"}) == [True, None]
