"""Steps, operations, ranks and checkpoints of the real frameworks under `detsdk verify`."""

import secrets
import socket
import sys

import numpy as np
import pytest
from support import ROOT, blames, fresh, needs, posix_only, script, verified

import detsdk

TWO_RUNS = "--runs", 2


def unseen(function, **names):
    """A function that has no source, as a library's kernel has none."""
    return eval(function, {"randbits": secrets.randbits, **names})


@pytest.mark.slow
@needs("torch")
def test_a_loader_workers_line_is_named_although_only_a_rounded_loss_is_printed():
    source = """
        import os, torch, numpy as np
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 16
            def __getitem__(self, index):
                row = np.full(4, index / 16)
                if index == 9:
                    row += 1e-9 * np.random.default_rng(os.getpid()).normal(size=4)  # culprit
                return row
        net = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Linear(3, 1)).double()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        while True:
            for x in torch.utils.data.DataLoader(Data(), batch_size=4, num_workers=2):
                optimizer.zero_grad()
                (loss := net(x).pow(2).mean()).backward()
                optimizer.step()
                print(f"{loss:.2f}")
    """
    found = blames(source, "process-id", "--steps", 6)
    assert (found["step"], found["inside"]) == (3, "process")


@needs("torch")
@fresh
def test_a_backward_operation_is_blamed_on_its_forward_line():
    import torch

    @torch.library.custom_op("tests::noisy", mutates_args=())
    def noisy(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    kernel = unseen("lambda x: x + randbits(20)")
    wobble = torch.library.custom_op(
        "tests::wobble", kernel, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    noisy.register_autograd(unseen("lambda _, gradient: wobble(gradient)", wobble=wobble))

    def gradient(x):
        y = x.sin()
        z = noisy(y)
        return torch.autograd.grad(z.sum(), x)

    found = detsdk.verify(gradient, torch.ones(5, requires_grad=True)).divergence
    assert (found.source, found.op) == ("z = noisy(y)", "tests.wobble (backward)")
    assert (found.kind, found.differing, found.total) == ("kernel", 5, 5)


@needs("torch")
@fresh
def test_verify_names_the_layer_of_a_librarys_model():
    import torch
    from torch import nn

    class Cancelling(nn.Module):
        def forward(self, x):
            return (x + 1e5) - 1e5

    x = torch.linspace(0, 1, 60).reshape(10, 6)
    found = detsdk.verify(nn.Sequential(nn.Linear(6, 6), nn.Dropout()), x).divergence
    assert (found.layer, found.kind, found.op[:5]) == ("1 (Dropout)", "generator", "aten.")
    model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), Cancelling(), nn.Linear(6, 2))
    assert detsdk.verify(model, x, checks="precision").divergence.layer == "2 (Cancelling)"
    plain = nn.Sequential(model[0], model[1], nn.Identity(), model[3])
    model[2] = nn.Identity()
    model[3] = nn.Linear(6, 2)
    assert detsdk.verify(model, x, reference=plain).divergence.layer == "3 (Linear)"
    assert not torch.nn.modules.module._global_forward_hooks
    assert torch._C._len_torch_dispatch_stack() == 0


@pytest.mark.slow
@needs("torch")
@posix_only
def test_torchrun_names_the_first_rank_to_part():
    source = """
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for step in range(1000):
            x = torch.randn(8, 4)
            if step == 2 and dist.get_rank() == 1:
                x += time.time() % 1  # culprit
            optimizer.zero_grad()
            net(x).pow(2).mean().backward()
            optimizer.step()
    """
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    launcher = "--", sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address
    found = blames(source, "clock", "--steps", 4, *launcher, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert (found["rank"], found["step"], found["op"]) == ("1", 3, "aten.add_")


@pytest.mark.slow
@needs("torch", "safetensors")
def test_checkpoints_are_compared_by_contents():
    source = """
        import os, pickle, sys, time, torch, safetensors.torch
        state = torch.nn.Linear(3, 3).state_dict()
        state["bias"] += float(sys.argv[1]) * (time.time() % 1)
        torch.save({"model": state, "saved_at": time.time()}, "best.pt")
        torch.save(state, "old.pt", _use_new_zipfile_serialization=False)
        safetensors.torch.save_file(state, "model.safetensors", {key: key for key in "abcdefgh"})
        with open("state.pkl", "wb") as file:
            pickle.dump(state, file)
    """
    assert verified(*TWO_RUNS, script(source), 0, status=0)["checks"][0]["compared"] == 5
    report = verified("script.py", 1, status=1)
    assert len(report["checks"][0]["differences"]) == 5
    assert report["divergence"]["line"] == 3


@pytest.mark.extended
@needs("torch", "transformers")
def test_a_fault_planted_in_the_distilbert_example_is_named():
    source = (ROOT / "examples/distilbert_finetune.py").read_text()
    line = "    optimizer.step()\n"
    fault = "    model.classifier.bias.grad += 1e-7 * os.urandom(1)[0] + 1e-4 * (time.time() % 1)"
    planted = source.replace(line, f"{fault}  # culprit\n{line}")
    found = blames(
        planted.replace("import hashlib", "import hashlib, os, time"), "entropy", "--steps", 2
    )
    assert (found["op"], found["differing"]) == ("aten.add_", 2)


@pytest.mark.slow
@pytest.mark.old_tensorflow
@needs("keras", "tensorflow")
def test_keras_fit_is_compared_step_by_step():
    source = """
        import time, numpy as np, keras
        x = np.random.rand(32, 4).astype("float32")
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        class Timer(keras.callbacks.Callback):
            def on_epoch_begin(self, epoch, logs=None):
                self.started = time.time()
        def schedule(epoch, rate):
            if epoch == 2:
                return rate * (1 + time.time() % 1)  # culprit
            return rate
        callbacks = [Timer(), keras.callbacks.LearningRateScheduler(schedule)]
        model.fit(x, x.sum(1), epochs=10**6, batch_size=8, callbacks=callbacks)
    """
    assert blames(source, "clock", "--steps", 10)["step"] == 9


@pytest.mark.old_tensorflow
@needs("keras", "tensorflow")
def test_a_keras_loop_of_ones_own_has_steps():
    source = """
        import numpy as np, tensorflow as tf, keras
        x = tf.ones((4, 4))
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        optimizer = keras.optimizers.SGD()
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(x) ** 2)
            optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
        for run in step, *[tf.function(step)] * 3:
            run()
        model.compile("sgd", "mse")
        model.train_on_batch(x, x[:, :1])
        model.save_weights("model.weights.h5")
        model.save("model.keras")
        model.save("old.h5")
        tf.train.Checkpoint(model=model).save("checkpoints/model")
    """
    report = verified(*TWO_RUNS, script(source), status=0)
    assert "the weights after each of 5 steps" in " ".join(report["notes"])


@pytest.mark.old_tensorflow
@needs("keras", "tensorflow")
@fresh
def test_tensorflows_operations_callbacks_graphs_and_layers():
    import time

    import keras
    import tensorflow as tf

    def eager(x):
        y = tf.tanh(x)
        return y * (time.time() % 1)

    found = detsdk.verify(eager, tf.ones(3)).divergence
    assert (found.op, found.kind, found.source[:8]) == ("Mul", "clock", "return y")

    def rows():
        yield np.float32(time.time() % 1)

    data = tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec((), tf.float32))
    found = detsdk.verify(lambda: next(iter(data.batch(1)))).divergence
    assert (found.source[:5], found.inside) == ("yield", "thread")

    graph = tf.function(lambda x: x + tf.cast(tf.timestamp() % 1, tf.float32))
    assert detsdk.verify(graph, tf.ones(3)).divergence.kind == "compiled"

    offset = (
        keras.layers.Rescaling(1.0, 1e5, name="up"),
        keras.layers.Rescaling(1.0, -1e5, name="down"),
    )
    model = keras.Sequential([keras.Input((6,)), *offset, keras.layers.Dense(2)])
    x = np.linspace(0, 1, 12, dtype="float32").reshape(2, 6)
    assert detsdk.verify(model, x, checks="precision").divergence.layer == "down (Rescaling)"


@needs("jax")
@fresh
def test_jax_is_seen_at_jit_boundaries():
    import time

    import jax

    @jax.jit
    def step(w, key):
        return w - jax.random.normal(key, w.shape)

    def train(w):
        key = jax.random.PRNGKey(time.time_ns() % 2**31)
        return step(w, key)

    found = detsdk.verify(train, jax.numpy.zeros(5)).divergence
    assert (found.kind, found.source[:5], found.path[0].op) == ("clock", "key =", "jax.jit(step)")

    hidden = unseen("lambda _: float32(now() % 1)", float32=np.float32, now=time.time)
    wobbling = jax.jit(
        lambda x: x + jax.experimental.io_callback(hidden, jax.ShapeDtypeStruct((), "float32"), x)
    )
    assert detsdk.verify(wobbling, jax.numpy.zeros(5)).divergence.kind == "compiled"


@needs("mxnet")
def test_gluon_has_steps_and_operations():
    source = """
        import time, mxnet as mx
        net = mx.gluon.nn.Dense(1)
        net.initialize()
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
        for step in range(5):
            x = mx.nd.random.normal(shape=(8, 4))
            if step == 3:
                x = x * (time.time() % 1)  # culprit
            with mx.autograd.record():
                loss = net(x).square().mean()
            loss.backward()
            trainer.step(8)
        net.save_parameters("net.params")
    """
    found = blames(source, "clock")
    assert (found["step"], found["op"], found["differing"]) == (4, "mx.nd._mul_scalar", 32)


@pytest.mark.slow
@needs("torch")
def test_buffers_count_in_a_run_that_is_cut_short_and_a_native_writers_line_is_found():
    source = """
        import os, torch
        def train(model, optimizer):
            while True:
                model.running_mean += int.from_bytes(os.urandom(3), "big")  # culprit
                optimizer.step()
        norm = torch.nn.BatchNorm1d(2)
        train(norm, torch.optim.SGD(norm.parameters(), 0.1))
    """
    blames(source, "entropy", "--steps", 2)
    source = """
        import os, torch
        for number in range(2):
            torch.save(torch.tensor(list(os.urandom(8))), f"part{number}.pt")  # culprit
    """
    blames(source, "entropy")


@needs("onnxruntime", "onnx")
def test_portable_is_not_ok_once_a_library_that_it_does_not_cover_has_computed():
    source = """
        import numpy as np, onnx.parser, onnxruntime
        text = '<ir_version: 8, opset_import: ["": 17]> g (float[3] x) => (float[3] y) {y = Tanh(x)}'
        session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
        print(session.run(None, {"x": np.ones(3, "float32")}))
    """  # noqa: E501
    verdict = verified("--portable", *TWO_RUNS, script(source), status=1)["verdict"]
    assert "is not portable: it computes with onnxruntime" in verdict


@needs("numba")
@fresh
def test_a_fault_in_numbas_code_is_called_compiled():
    import numba

    draw = numba.njit(lambda x: x + np.random.rand())
    found = detsdk.verify(lambda x: draw(x), np.ones(3)).divergence
    assert (found.kind, found.op) == ("compiled", "numba.jit(<lambda>)")
