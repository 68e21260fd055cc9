"""TensorFlow. Its eager operations are seen one by one, and a `tf.function` as a whole."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from detsdk._contracts.watching import Memory, Recorder, Watcher
from detsdk._libraries.tensorflow.eager import context
from detsdk._libraries.watchers import watcher_for
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch

tf = loaded("tensorflow")
_SEEDS = ("seed", "seed2")


def _has_values(value: Any) -> bool:
    return getattr(value, "dtype", None) not in (tf.resource, tf.variant)


class TensorFlow(Watcher):
    def memory_of(self, value: Any, *, may_recall: bool = False) -> Memory | None:
        if not issubclass(type(value), (tf.Tensor, tf.Variable)):
            return None
        if not tf.executing_eagerly() or tf.is_symbolic_tensor(value) or not _has_values(value):
            raise TypeError("it holds no values here")
        memory = watcher_for("numpy").memory_of(loaded("numpy").asarray(value.numpy()))
        return memory and memory._replace(address=id(value), is_whole=True, is_shared=False)

    def compiled_name(self, callee: Any) -> str | None:
        compiled = tf.__internal__.function.Function, tf.types.experimental.ConcreteFunction
        return "tf.function" if issubclass(type(callee), compiled) else None

    @contextmanager
    def operations(self, recorder: Recorder) -> Iterator[None]:
        def after(kind: Any, inputs: Any, attrs: Any, outputs: Any, *_: Any, **__: Any) -> None:
            if recorder.is_busy() or not tf.executing_eagerly():
                return
            name = kind.decode() if isinstance(kind, bytes) else str(kind)
            is_compiled = name.startswith(("__inference", "__forward", "__backward"))
            seeds = [b for a, b in zip(attrs or (), (attrs or ())[1:]) if str(a) in _SEEDS]
            facts: dict[str, Any] = {"compiled": "tf.function"} if is_compiled else {}
            if not all(map(_has_values, inputs)):
                facts["is_partial"] = True
            token = recorder.pause()
            try:
                operation = recorder.begin_operation(
                    facts.get("compiled", name), [*filter(_has_values, inputs), *seeds], facts
                )
                recorder.end_operation(operation, list(filter(_has_values, outputs or ())))
            finally:
                recorder.resume(token)

        # The module's own function would start the runtime, and freeze the program's settings.
        context().add_op_callback(after)
        try:
            yield
        finally:
            context().remove_op_callback(after)

    def reach_native_threads(self, recorder: Recorder) -> Iterable[Change]:
        def following(original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def call(*args: Any) -> Any:
                recorder.follow_this_thread()
                return original(*args)

            return call

        return [
            Patch(loaded("tensorflow.python.ops.script_ops").FuncRegistry, "__call__", following)
        ]


WATCHER = TensorFlow()
