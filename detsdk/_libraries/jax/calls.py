"""Looking at each call of a jitted function that trains, from outside."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from detsdk._contracts.step_draft import NOTHING, Batch, Draft, Drafts
from detsdk._contracts.steps import Digests
from detsdk._libraries.jax.digests import local_part
from detsdk._libraries.jax.plans import Places, Plan, plan_for
from detsdk._libraries.jax.updates import Leaves, add_gradients, add_weights, mean_of
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function, around

jax, np = loaded("jax"), loaded("numpy")
_JAXPR = "_detsdk_jaxpr"
_plans: weakref.WeakKeyDictionary[Any, Plan | None] = weakref.WeakKeyDictionary()


class _Thread(thread_basics.local):
    #: Whether the function that has just run must come through Python again.
    is_watched = False


_thread = _Thread()


def _at(places: Places, values: Sequence[Any]) -> Leaves:
    return [(name, values[number]) for number, name in places.items()]


def _as_computed(value: Any) -> Any:
    """An argument in the type in which JAX takes it."""
    is_numpy = isinstance(value, np.ndarray)
    return (
        value.astype(jax.dtypes.canonicalize_dtype(value.dtype), copy=False) if is_numpy else value
    )


def _rows(array: Any, count: int) -> Any:
    return np.asarray(local_part(array)).reshape(count, -1)


def _read_inputs(draft: Draft, plan: Plan, inputs: Sequence[Any]) -> list[Digests]:
    """Return the data of each step that can be told apart."""
    data = [NOTHING]
    with draft.guarded("the data"):
        given = [(name, _as_computed(each)) for name, each in _at(plan.data, inputs)]
        if plan.steps and plan.is_stacked:
            rows = [(name, _rows(each, plan.steps)) for name, each in given]
            data = [draft.digests((name, e[n]) for name, e in rows) for n in range(plan.steps)]
        else:
            data = [draft.digests(given)]
        for name, key in _at(plan.keys, inputs):
            draft.add("random", name, name, np.array(local_part(jax.random.key_data(key))))
    with draft.guarded("the gradients"):
        add_gradients(draft, _at(plan.gradients, inputs))
        draft.add_before(_at(plan.before, inputs))
    return data


def _read_outputs(draft: Draft, plan: Plan, data: list[Digests], outputs: Any) -> list[Batch]:
    """Return what is known of the steps before the last."""
    batches = [Batch(each) for each in data]
    with draft.guarded("the loss"):
        losses = [outputs[each] for each in plan.losses]
        rows = [_rows(each, len(data)) for each in losses if each.size % len(data) == 0]
        for n, each in enumerate(data):
            own = [row[n] for row in rows] or (losses if n == len(data) - 1 else [])
            batches[n] = draft.batch(each, own, mean_of)
        if plan.losses or plan.data:
            draft.add_batch(batches[-1], None if plan.gradient is None else outputs[plan.gradient])
    with draft.guarded("the learning rate"):
        for optimizer in plan.optimizers:
            optimizer.note(draft)
        for rate, number in plan.rates:
            rate.note(draft, outputs[number])
    with draft.guarded("the weights"):
        if plan.weights:
            add_weights(draft, _at(plan.weights, outputs))
            for name, value in _at(plan.buffers, outputs):
                draft.add("buffers", name, name, value)
    return batches[:-1]


def _watch_call(
    draft: Draft, plan: Plan, inputs: Sequence[Any], run: Callable[[], Any], flat: Function
) -> Any:
    """Read the inputs first, since the call may be given their memory."""
    data, count, start = _read_inputs(draft, plan, inputs), plan.steps, 0.0
    if count is None:
        with draft.guarded("the number of steps in a loop"):
            if plan.counter is None:
                raise LookupError("its optimizer keeps no count")
            start = mean_of(inputs[plan.counter[0]])
    result = run()
    inner = _read_outputs(draft, plan, data, outputs := flat(result))
    if count is None:
        count = 1
        with draft.guarded("the number of steps in a loop"):
            count = int(mean_of(outputs[plan.counter[1]]) - start) if plan.counter else 1
    if count > 0:
        draft.updated(count, inner)
    return result


def _plan(draft: Draft, jaxpr: Any) -> Plan | None:
    if jaxpr is not None and jaxpr not in _plans:
        _plans[jaxpr] = None
        with draft.guarded("the steps of a jitted function"):
            _plans[jaxpr] = plan_for(jaxpr.jaxpr)
    return None if jaxpr is None else _plans[jaxpr]


def _executing(drafts: Drafts, original: Function, /, *inputs: Any, **params: Any) -> Any:
    draft, run = drafts.current, functools.partial(original, *inputs, **params)
    plan = _plan(draft, params.get("jaxpr"))
    is_own = plan is not None and not (draft.is_held or draft.is_updating)
    result = _watch_call(draft, plan, inputs, run, lambda r: r[0]) if plan and is_own else run()
    _thread.is_watched = plan is not None
    return result


@around
def _staying_in_python(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Once JAX has this data, it calls the same executable from C++, where nothing can look."""
    is_watched, _thread.is_watched = _thread.is_watched, False
    return None if is_watched else original(*args, **kwargs)


@around
def _handing_on_jaxpr(original: Function, stage: Any, /, *args: Any, **kwargs: Any) -> Any:
    later = original(stage, *args, **kwargs)
    setattr(later, _JAXPR, getattr(stage, "jaxpr", None) or getattr(stage, _JAXPR, None))
    return later


def _calling_compiled(
    drafts: Drafts, original: Function, compiled: Any, /, *args: Any, **kwargs: Any
) -> Any:
    draft, run = drafts.current, functools.partial(original, compiled, *args, **kwargs)
    if (plan := _plan(draft, getattr(compiled, _JAXPR, None))) is None or draft.is_held:
        return run()
    flat = jax.tree_util.tree_leaves
    return _watch_call(draft, plan, flat((args, kwargs)), run, flat)


def watch(drafts: Drafts) -> Iterator[Change]:
    pjit = loaded("jax._src.pjit")
    yield Patch(pjit, "_pjit_call_impl_python", drafts.around(_executing))
    yield Patch(pjit, "_get_fastpath_data", _staying_in_python)
    yield Patch(jax.stages.Traced, "lower", _handing_on_jaxpr)
    yield Patch(jax.stages.Lowered, "compile", _handing_on_jaxpr)
    yield Patch(jax.stages.Compiled, "__call__", drafts.around(_calling_compiled))
    # A function that an earlier receipt has seen is not traced again, and keeps its marks.
    pjit._cpp_pjit_cache_fun_only.clear()
    pjit._cpp_pjit_cache_explicit_attributes.clear()
