"""A function that changes its arguments fakes neither a pass nor a failure."""

import array
import collections
import copy
import dataclasses
import io
import os
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support import flowing, fresh, needs, refuses

import detsdk

entropy = random.SystemRandom().random


def assert_only_noise_fails(function, *arguments):
    """The function's last argument gives it a number."""
    assert detsdk.verify(function, *arguments, lambda: 0.5)
    assert not detsdk.verify(function, *arguments, entropy)


def test_containers_and_dataclasses():
    @dataclasses.dataclass
    class Batch:
        x: np.ndarray
        queue: list

    def consume(batch, options, noise):
        batch.x += batch.queue.pop() + options.pop("shift") + noise()
        return batch.x

    batch, options = Batch(np.zeros(2), [1]), {"shift": 1}
    assert_only_noise_fails(consume, batch, options)
    assert (batch.x.tolist(), batch.queue, options) == ([0, 0], [1], {"shift": 1})
    report = detsdk.verify(consume, batch, kwargs={"options": options, "noise": int})
    assert "Batch), 'options' (dict)." in report.notes[0]
    assert not detsdk.verify(len, options).notes


def _containers(items):
    mappings = st.dictionaries(st.sampled_from("abc"), items)
    return st.one_of(
        *(st.lists(items, max_size=3).map(kind) for kind in (list, tuple, collections.deque)),
        *(mappings.map(kind) for kind in (dict, collections.OrderedDict, collections.UserDict)),
        mappings.map(lambda fields: SimpleNamespace(**fields)),
    )


@given(
    st.recursive(st.integers() | st.sets(st.booleans()) | st.binary().map(bytearray), _containers)
)
def test_any_nest_of_containers_survives_being_emptied(value):
    def empty(part):
        part = vars(part) if isinstance(part, SimpleNamespace) else part
        if not isinstance(part, int):
            for inner in list(part.values() if hasattr(part, "values") else part):
                empty(inner)
            getattr(part, "clear", int)()

    before = copy.deepcopy(value)
    assert detsdk.verify(lambda x: (x == before, empty(x)), value)
    assert value == before


@given(npst.arrays("int16", npst.array_shapes(min_dims=1)), st.data())
def test_any_view_is_put_back_even_when_the_function_raises(base, data):
    view, before = base[tuple(data.draw(st.slices(size)) for size in base.shape)].T, base.copy()
    assert detsdk.verify(lambda x: np.add(x, 1, out=x), view)
    with pytest.raises(ZeroDivisionError):
        detsdk.verify(lambda x: (np.add(x, 1, out=x), 1 / 0), view)
    assert np.array_equal(base, before)


@needs("torch")
@fresh
def test_a_tensor_of_any_width_offset_and_stride_is_put_back():
    import torch

    cuts = [slice(start, start + count) for start in range(4) for count in (0, 1, 2, 3, 8)]
    for dtype in torch.uint8, torch.bfloat16, torch.float32, torch.int64, torch.complex128:
        base = torch.arange(24).to(dtype)
        before, square = base.clone(), base.view(4, 6)
        for view in *(base[cut] for cut in cuts), base[5], base[1::3], square.T, square[1:, 1:4]:
            assert detsdk.verify(lambda x: x.add_(1), view)
            assert torch.equal(base, before), (dtype, view.shape, view.storage_offset())


def test_views_of_one_buffer_still_share_it():
    def write_and_read(out, head, noise):
        out += noise()
        return head

    buffer = np.zeros(4)
    assert_only_noise_fails(write_and_read, buffer, buffer[:2])
    assert_only_noise_fails(lambda out, noise: write_and_read(out, buffer, noise), buffer)
    assert not buffer.any()


def test_masks_and_arrays_of_objects():
    masked, lists = np.ma.array([1.0, 2.0], mask=[False, False]), np.array([[1], [2, 3]], object)

    def change(masked, lists):
        seen = masked.count(), lists[0].pop()
        masked[0] = np.ma.masked
        return seen

    assert detsdk.verify(change, masked, lists)
    assert (masked.count(), lists[0]) == (2, [1])


class Slotted:
    __slots__ = ("cached", "steps")


def test_a_result_cached_on_an_argument_does_not_fake_a_pass():
    def cached(holder, noise):
        holder.steps += 1
        holder.cached = getattr(holder, "cached", None) or noise()
        return holder.cached, holder.steps

    for holder in Slotted(), SimpleNamespace(), ValueError():
        holder.steps = 0
        assert_only_noise_fails(cached, holder)
        assert (holder.steps, hasattr(holder, "cached")) == (0, False)


class Noisy:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def predict(self):
        return self.generator.normal()


def test_a_model_among_the_arguments_keeps_its_noise():
    holder = SimpleNamespace(model=Noisy().predict)
    for function, argument in (Noisy.predict, Noisy()), (lambda h: h.model(), holder):
        assert "agree when they start from the same" in flowing(detsdk.verify(function, argument))
        assert detsdk.verify(function, argument, reseed=True)


def test_generators_and_files_are_rewound():
    generator, file = np.random.default_rng(0), io.StringIO("one\ntwo\nthree\n")
    file.readline()
    assert detsdk.verify(lambda g, f: (g["noise"].normal(), f.read()), {"noise": generator}, file)
    assert (generator.normal(), file.readline()) == (np.random.default_rng(0).normal(), "two\n")


def test_a_generator_is_rewound_wherever_it_stands_among_the_arguments():
    model = Noisy()
    assert detsdk.verify(lambda m, _: m.predict(), model, model.generator)
    assert detsdk.verify(lambda _, m: m.predict(), model.generator, model)


def test_files_that_are_written_or_closed():
    file = io.BytesIO(b"head")
    assert detsdk.verify(lambda f: (f.read(), f.write(b"more")), file)
    assert file.getvalue() == b"head"
    with refuses("closes a file among its arguments"):
        detsdk.verify(lambda f: (f.read(), f.close()), file)


def test_a_data_set_on_disk_is_not_copied():
    np.save("data.npy", np.ones(1 << 22))
    holder = ValueError(np.load("data.npy", mmap_mode="r"))  # a library's object
    detsdk.verify(int)  # its imports allocate
    tracemalloc.start()
    report = detsdk.verify(lambda h: h.args[0][:8].sum(), holder)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (report.ok, report.notes) == (True, ())
    assert peak < holder.args[0].nbytes / 2
    assert "mode 'r'" in detsdk.verify(len, np.load("data.npy", mmap_mode="r+")).notes[0]


class Attributes(dict):
    __getattr__ = dict.__getitem__


class OwnDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


@pytest.mark.parametrize("kind", [Attributes, OwnDict])
def test_dicts_with_attribute_access(kind):
    key = Slotted()
    options = kind(queue=[1], by_identity={key: 2})
    assert detsdk.verify(lambda o: o.queue.pop() + o.pop("by_identity")[key], options)
    assert options == {"queue": [1], "by_identity": {key: 2}}


def test_what_cannot_be_put_back_is_shared_and_named():
    report = detsdk.verify(lambda options: options["x"], {"x": 1, "lock": threading.Lock()})
    assert report
    assert "All runs shared one _thread.lock" in report.notes[0]
    with ThreadPoolExecutor(1) as pool:
        report = detsdk.verify(lambda p: p.submit(threading.get_ident).result(), pool)
    assert report
    assert "ThreadPoolExecutor" in report.notes[0]
    report = detsdk.verify(array.array.pop, array.array("b", os.urandom(20)))
    assert "no way to set its state" in flowing(report)


@pytest.mark.parametrize("items", [(x for x in [1]), iter([1])])
def test_an_iterator_is_refused(items):
    with refuses("which the first run would use up"):
        detsdk.verify(sum, items)
    assert list(items) == [1]


@needs("torch")
def test_a_torch_training_step_really_trains():
    import torch

    def step(model, optimizer, schedule, x, noise):
        (model(x) * noise()).sum().backward()
        optimizer.step()
        schedule.step()
        return model(x)

    def by_hand(parameters, noise):
        with torch.no_grad():
            parameters[0] += noise()
        return model(x)

    model, x = torch.nn.Linear(4, 2), torch.ones(3, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    for _ in range(2):  # without momentum buffers and gradients, then with them
        weights, state = model.weight.clone(), repr(optimizer.state_dict())
        assert_only_noise_fails(step, model, optimizer, schedule, x)
        assert_only_noise_fails(lambda s, noise: step(model, optimizer, s, x, noise), schedule)
        assert_only_noise_fails(by_hand, list(model.parameters()))
        assert torch.equal(model.weight, weights)
        assert repr(optimizer.state_dict()) == state
        assert schedule.optimizer is optimizer
        step(model, optimizer, schedule, x, lambda: 1)


@needs("torch")
def test_an_optimizer_inside_a_subclass_of_another():
    import torch

    class Wrapper(torch.optim.Optimizer):
        def __init__(self, parameters):
            super().__init__(parameters, {})
            self.inner = torch.optim.SGD(self.param_groups, 0.1, 0.9)

    def step(optimizer, noise):
        weights.grad = torch.full((2,), noise())
        optimizer.inner.step()
        return weights

    weights = torch.ones(2, requires_grad=True)
    assert_only_noise_fails(step, optimizer := Wrapper([weights]))
    assert not optimizer.inner.state


@pytest.mark.old_tensorflow
@needs("tensorflow", "keras")
def test_a_keras_optimizer_is_put_back_once_built_and_never_by_half():
    import keras
    import tensorflow as tf

    def step(variables, optimizer, noise):
        optimizer.apply_gradients([(tf.fill(v.shape, noise()), v) for v in variables])
        return variables, list(optimizer.variables)

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    variables, optimizer = model.trainable_variables, keras.optimizers.Adam()
    assert "take one step before" in flowing(detsdk.verify(step, variables, optimizer, entropy))
    count, steps = len(optimizer.variables), int(optimizer.iterations.numpy())
    assert_only_noise_fails(step, variables, optimizer)
    step(variables, optimizer, entropy)
    assert (len(optimizer.variables), int(optimizer.iterations.numpy())) == (count, steps + 1)


@needs("torch")
@pytest.mark.filterwarnings("ignore")  # torch calls sparse tensors experimental
def test_torch_tensors_of_each_layout():
    import torch

    def matrix():
        return torch.arange(12.0).reshape(3, 4)

    leaf = matrix().requires_grad_()
    tensors = [matrix()[:, 1::2], matrix().T, matrix().bfloat16(), (matrix() * 1j).conj()]
    tensors += [leaf * 1, matrix().to_sparse(), matrix()[0, 1], matrix()[:0]]
    for x in tensors:
        before = x.detach().to_dense().clone()
        assert not (report := detsdk.verify(lambda y: y.mul_(2), x)).notes[1:], report
        assert report
        assert torch.equal(x.to_dense(), before)
    with torch.inference_mode():
        x = matrix()
    assert detsdk.verify(torch.inference_mode()(lambda y: y.add_(1).unsqueeze_(0)), x)
    assert torch.equal(x, matrix())
    assert not detsdk.verify(torch.sum, matrix()[0].expand(5, 4)).notes

    def gradient(x):
        x.requires_grad_().square().sum().backward()
        return x.grad

    plain = matrix()
    assert detsdk.verify(gradient, plain)
    assert (plain.grad, plain.requires_grad) == (None, False)
    gradient(leaf)
    assert detsdk.verify(gradient, leaf)
    assert torch.equal(leaf.grad, 2 * matrix())


@needs("torch", "transformers")
def test_a_key_value_cache_inside_a_graph():
    import torch
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=8, vocab_size=16)
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[1, 2, 3]])
    output = model(tokens)
    [name] = [key for key in output if key != "logits"]
    report = detsdk.verify(model, tokens[:, :1], kwargs={name: output[name]})
    assert report
    assert f"'{name}'" in report.notes[0]
    assert output[name].get_seq_length() == 3


@pytest.mark.old_tensorflow
@needs("tensorflow", "keras")
def test_variables_and_sessions():
    import keras
    import tensorflow as tf

    def update(variables, noise):
        variables[0].assign_add(tf.fill((2, 1), noise()))
        return model(np.ones((1, 2), "float32"))

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    before = model.get_weights()[0]
    assert_only_noise_fails(update, model.trainable_variables)
    assert np.array_equal(model.get_weights()[0], before)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder("float32")
        assert detsdk.verify(session.run, x * 2, {x: np.ones(2)})


@needs("sklearn", "pandas")
@pytest.mark.parametrize("rows", [20, 2000])
def test_estimators_and_data_frames(rows):
    import pandas as pd
    from sklearn.ensemble import RandomForestRegressor

    def prepare(frame, noise):
        frame["x"] += noise()
        frame["y"] = frame.pop("y") * 2
        frame.loc[len(frame)] = frame.iloc[0]
        return frame[["x", "y"]].to_numpy()

    frame = pd.DataFrame({"y": np.random.rand(rows), "x": np.random.rand(rows), "name": "a"})
    before = frame.copy()
    assert_only_noise_fails(prepare, frame)
    assert frame.equals(before)

    def fit(forest):
        return forest.fit(frame[["x"]], frame["y"]).predict(frame[["x"]])

    assert not detsdk.verify(fit, RandomForestRegressor(3, random_state=np.random.RandomState()))
    forest = RandomForestRegressor(3, random_state=0)
    assert detsdk.verify(fit, forest)
    assert not hasattr(forest, "estimators_")
    fit(forest)
    assert not detsdk.verify(RandomForestRegressor.predict, forest, frame[["x"]]).notes


@needs("jax")
def test_donated_jax_arrays_survive():
    import jax

    state = collections.namedtuple("State", "weights")({"w": [jax.numpy.ones(1000)]})
    assert detsdk.verify(jax.jit(lambda s: s.weights["w"][0] + 1, donate_argnums=0), state)
    assert not state.weights["w"][0].is_deleted()

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Model:
        weights: dict

        def __call__(self):
            return self.weights["w"] * 2

    def update(weights, noise):
        weights["w"] -= noise()
        return model()

    original = jax.numpy.ones(1000)
    model = Model({"w": original})
    assert not detsdk.verify(jax.jit(Model.__call__, donate_argnums=0), model).notes
    assert_only_noise_fails(update, model.weights)
    assert model.weights["w"] is original
    assert not original.is_deleted()
    total = jax.new_ref(original)
    assert_only_noise_fails(lambda r, noise: r.__setitem__(0, r[0] + noise()) or r[...], total)


@needs("cv2", "onnxruntime")
def test_umats_and_ort_values():
    import cv2
    import onnxruntime

    image = cv2.UMat(np.ones((2, 2), "float32"))
    assert_only_noise_fails(lambda x, noise: cv2.addWeighted(x, 1, x, 1, noise(), dst=x), image)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(np.ones(2))
    assert_only_noise_fails(lambda x, noise: x.update_inplace(x.numpy() + noise()) or x, value)
    assert (image.get().sum(), value.numpy().sum()) == (4, 2)


@needs("mxnet")
def test_mxnet_gradients_that_add_up():
    import mxnet as mx

    def gradient(x, noise):
        with mx.autograd.record():
            y = x * noise()
        y.backward()
        return x.grad

    x = mx.nd.ones(3)
    x.attach_grad("add")
    assert_only_noise_fails(gradient, x)
    assert x.grad.sum() == 0
    assert not detsdk.verify(lambda y: y * 2, mx.nd.ones((2, 2)).tostype("csr")).notes
