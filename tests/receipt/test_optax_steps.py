"""The steps of Optax, eager and jitted."""

import functools
import os

import numpy as np
import pytest
from support import fresh, needs
from support.receipts import recorded_steps
from support.steps import EVERYTHING, first_difference, parts_of, steps_of, unchanged_steps_of

import detsdk

X = np.random.RandomState(0).rand(4, 6, 3).astype("float32")
Y = X.sum(-1, keepdims=True)
JITTED = EVERYTHING - {"gradients"}


def _bits(tree):
    import jax

    return [np.asarray(each).tobytes() for each in jax.tree.leaves(tree)]


def _train(
    run, *, x=X, rate=0.2, momentum=0.9, eps=1e-8, later=1.0, seed=0, name="dense", extra=False
):
    import jax
    import optax

    optimizer = optax.adam(optax.piecewise_constant_schedule(0.01, {2: later}), eps=eps)

    def loss_of(params, mean, batch, key):
        hidden = batch["x"] @ params[name]
        kept = jax.random.bernoulli(key, 1 - rate, hidden.shape) * (hidden - hidden.mean(0))
        loss = ((kept @ params["out"] - batch["y"]) ** 2).mean()
        return loss, ({"mean": momentum * mean["mean"] + (1 - momentum) * hidden.mean(0)}, hidden)

    def step(state, given):
        (params, slots, mean), differentiate = state, jax.value_and_grad(loss_of, has_aux=True)
        (loss, (mean, hidden)), grads = differentiate(params, mean, *given)
        updates, slots = optimizer.update(grads, slots, params)
        params = optax.apply_updates(params, updates)
        more = {"activity": hidden.mean(), "hidden": hidden, "norm": (params["out"] ** 2).sum()}
        return (params, slots, mean), {"loss": loss, **(more if extra else {})}

    params = {name: jax.numpy.linspace(0, 1, 15).reshape(3, 5), "out": jax.numpy.ones((5, 1))}
    given = {"x": x, "y": Y}, jax.random.split(jax.random.PRNGKey(seed), 4)
    return _bits(run(step, (params, optimizer.init(params), {"mean": jax.numpy.zeros(5)}), given))


def _loop(wrap):
    def run(step, state, given):
        import jax

        step, results = wrap(step), []
        for n in range(4):
            state, result = step(state, jax.tree.map(lambda each, n=n: each[n], given))
            results.append(result)
        return state, results

    return run


@needs("jax", "optax")
@fresh
def test_a_regression_in_a_jitted_step_gets_its_step_and_part():
    detsdk.lock(0, threads=1, skip=["audit"])
    import jax
    import optax

    jitted, apply_updates = _loop(functools.partial(jax.jit, donate_argnums=0)), optax.apply_updates
    base = unchanged_steps_of(_train, run=jitted)
    assert optax.apply_updates is apply_updates
    assert [parts_of(each) for each in base] == [JITTED] * 4
    assert base[0].names["weights"] == ("dense", "out")
    assert base[0].numbers["learning_rate"] == pytest.approx(0.01)

    def after(**changes):
        return first_difference(base, steps_of(_train, run=jitted, **changes))

    assert after(x=X[[0, 1, 3, 2]]) == (3, "data")
    assert after(seed=1) == (1, "random")
    assert after(rate=0.5) == (1, "loss")
    assert after(eps=1e-3) == (1, "weights")
    assert after(later=0.5) == (3, "weights")
    assert after(momentum=0.5) == (1, "buffers")
    assert after(name="renamed", extra=True) is None

    eager = unchanged_steps_of(_train, run=_loop(lambda step: step))
    assert [parts_of(each) for each in eager] == [EVERYTHING] * 4
    assert [each.parts["data"] for each in eager] == [each.parts["data"] for each in base]
    assert eager[3].numbers["loss"] == pytest.approx(base[3].numbers["loss"], rel=1e-4)
    assert eager[3].numbers["gradient_norm"] > 0

    scanned = unchanged_steps_of(_train, run=jax.lax.scan)
    assert [parts_of(each) for each in scanned] == [{"data", "loss"}] * 3 + [JITTED]
    assert [each.parts["data"] for each in scanned] == [each.parts["data"] for each in base]


@pytest.mark.slow
@needs("jax", "optax")
@fresh
def test_each_way_to_compile_has_the_right_steps():
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    import jax
    import optax

    with recorded_steps():
        optimizer, w = optax.inject_hyperparams(optax.adam)(0.5), jax.numpy.ones(3)
    start = w, optimizer.init(w)

    def gradient(w, x):
        return jax.value_and_grad(lambda w: ((x @ w) ** 2).mean())(w)

    def update(state, grads):
        updates, slots = optimizer.update(grads, state[1])
        return optax.apply_updates(state[0], updates), slots

    def step(state, x, mean=lambda each: each):
        loss, grads = mean(gradient(state[0], x))
        return update(state, grads), loss

    def looped(step, state=start, batches=X):
        for x in batches:
            state, _ = step(state, x)
        return _bits(state)

    def in_two(state, x, gradient=jax.jit(gradient), update=jax.jit(update)):  # noqa: B008
        gradient(state[0], X[0] * len(calls))  # as to validate
        calls.append(None)
        return update(state, gradient(state[0], x)[1]), None

    def while_loop():
        def body(carry):
            return carry[0] + 1, step(carry[1], jax.numpy.asarray(X)[carry[0]])[0]

        return _bits(jax.lax.while_loop(lambda carry: carry[0] < 4, body, (0, start)))

    seen, calls = {"data", "loss", "weights"}, []
    base = unchanged_steps_of(lambda: looped(jax.jit(step)))
    assert [parts_of(each) for each in base] == [seen] * 4
    assert base[0].numbers["learning_rate"] == 0.5
    ahead = unchanged_steps_of(lambda: looped(jax.jit(step).lower(start, X[0]).compile()))
    assert first_difference(base, ahead) is None
    split = unchanged_steps_of(lambda: looped(in_two))
    assert [parts_of(each) for each in split] == [seen | {"gradients"}] * 4
    assert [each.parts["data"] for each in split] == [each.parts["data"] for each in base]
    assert len(unchanged_steps_of(while_loop)) == 4

    twice = jax.tree.map(lambda each: np.stack([each, each]), start)
    averaged = functools.partial(step, mean=lambda each: jax.lax.pmean(each, "devices"))
    for mapped in jax.pmap(averaged, "devices"), jax.vmap(jax.jit(step)):
        found = unchanged_steps_of(looped, step=mapped, state=twice, batches=X.reshape(4, 2, 3, 3))
        assert [parts_of(each) for each in found] == [seen] * 4
        assert [each.parts["data"] for each in found] == [each.parts["data"] for each in base]

    mesh = jax.sharding.Mesh(np.array(jax.devices()), "rows")
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
    sharded = [jax.device_put(each, rows) for each in X]
    found = unchanged_steps_of(looped, step=jax.jit(step), batches=sharded)
    assert [each.parts["data"] for each in found] == [each.parts["data"] for each in base]
