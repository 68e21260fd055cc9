"""The steps of a `tf.compat.v1` graph, as an Estimator builds: each run of an optimizer's op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from detsdk._contracts.step_draft import Draft, Drafts
from detsdk._libraries.tensorflow.graph_notes import is_data
from detsdk._libraries.tensorflow.updates import name_of
from detsdk._python.modules import loaded
from detsdk._python.wrappers import Function

tf = loaded("tensorflow")
_ATTRIBUTE = "_detsdk_training"


class _Training:
    """The notes on one graph. Nothing is added to it: the seeds of its ops follow their count."""

    def __init__(self) -> None:
        #: The variables that each op updates.
        self.updates: dict[Any, Sequence[Any]] = {}
        self.losses: list[Any] = []
        self._reached: dict[Any, list[Any]] = {}

    def updates_before(self, last: Any) -> list[Any]:
        """The updates that running an op brings with it."""
        if last not in self._reached:
            seen, waiting = {last}, [last]
            while waiting:
                op = waiting.pop()
                new = {*op.control_inputs, *(each.op for each in op.inputs)} - seen
                seen |= new
                waiting += new
            self._reached[last] = [each for each in self.updates if each in seen]
        return self._reached[last]


def is_building() -> bool:
    return not (tf.executing_eagerly() or tf.inside_function())


def _training() -> _Training:
    graph = tf.compat.v1.get_default_graph()
    setattr(graph, _ATTRIBUTE, training := getattr(graph, _ATTRIBUTE, None) or _Training())
    return training


def _op_of(value: Any) -> Any:
    own = value if isinstance(value, (tf.Operation, tf.Tensor)) else None
    own = value._as_graph_element() if isinstance(value, tf.Variable) else own
    return own.op if isinstance(own, tf.Tensor) else own


def note_update(result: Any, variables: Sequence[Any]) -> None:
    if (op := _op_of(result)) is not None:
        _training().updates[op] = variables


def note_loss(loss: Any) -> None:
    if isinstance(loss, tf.Tensor):
        _training().losses.append(loss)


def _source(tensor: Any) -> Any:
    """The tensor whose value this one has. An Estimator hands its loss through such ops."""
    while tensor.op.type in ("Identity", "Reshape", "CheckNumerics"):
        tensor = tensor.op.inputs[0]
    return tensor


def _leaves(fetches: Any) -> list[Any]:
    """A session's fetches or their results. `tf.nest` would sort keys, which may be any object."""
    if isinstance(fetches, Mapping):
        fetches = list(fetches.values())
    if isinstance(fetches, (list, tuple)):
        return [leaf for each in fetches for leaf in _leaves(each)]
    return [fetches]


def running(
    drafts: Drafts,
    original: Function,
    session: Any,
    fetches: Any,
    feed_dict: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    draft, variables = drafts.current, []
    if (training := getattr(session.graph, _ATTRIBUTE, None)) is not None:
        with draft.guarded("some steps"):
            flat = [
                session.graph.as_graph_element(each) if isinstance(each, str) else each
                for each in _leaves(fetches)
            ]
            updates = [u for op in map(_op_of, flat) if op for u in training.updates_before(op)]
            found = {id(each): each for op in updates for each in training.updates[op]}
            variables = list(found.values())
            if variables and draft.is_first:
                draft.add_before(zip(map(name_of, variables), original(session, variables)))
    result = original(session, fetches, feed_dict, *args, **kwargs)
    if not variables:
        return result
    with draft.guarded("the weights"):
        everything = session.graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
        buffers = [each for each in everything if "moving_" in each.name and not each.trainable]
        draft.arrays, kept = original(session, [variables, buffers])
        for variable, value in zip(variables, draft.arrays):
            draft.add("weights", id(variable), name_of(variable), value)
        for variable, value in zip(buffers, kept):
            draft.add("buffers", id(variable), name_of(variable), value)
    with draft.guarded("the data and the loss"):
        _add_run(draft, training, list(zip(flat, _leaves(result))), feed_dict or {})
    draft.updated()
    return result


def _add_run(draft: Draft, training: Any, fetched: Sequence[Any], fed: Any) -> None:
    numpy, wanted = loaded("numpy"), {id(_source(each)) for each in training.losses}
    values = {id(_source(each)): value for each, value in fetched if isinstance(each, tf.Tensor)}
    losses = [numpy.asarray(value) for key, value in values.items() if key in wanted]
    data = [
        (name_of(place), numpy.asarray(value, place.dtype.as_numpy_dtype))
        for place, value in fed.items()
        if isinstance(place, tf.Tensor) and is_data(place) and numpy.ndim(value)
    ]
    draft.add_batch(draft.batch(draft.digests(data), losses, numpy.mean))
