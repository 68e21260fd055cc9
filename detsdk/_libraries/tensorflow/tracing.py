"""Tracing TensorFlow: its eager operations one by one, and a `tf.function` as a whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from detsdk._contracts.tracing import Recorder, Tracing
from detsdk._libraries.tensorflow.arrays import has_values
from detsdk._libraries.tensorflow.eager import context
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import before

tf = loaded("tensorflow")
_SEEDS = ("seed", "seed2")


class TensorFlowTracing(Tracing):
    """What a trace sees of TensorFlow."""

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
            if not all(map(has_values, inputs)):
                facts["is_partial"] = True
            token = recorder.pause()
            try:
                values = [*filter(has_values, inputs), *seeds]
                operation = recorder.begin_operation(facts.get("compiled", name), values, facts)
                recorder.end_operation(operation, list(filter(has_values, outputs or ())))
            finally:
                recorder.resume(token)

        # The module's own function would start the runtime, and freeze the program's settings.
        context().add_op_callback(after)
        try:
            yield
        finally:
            context().remove_op_callback(after)

    def reach_native_threads(self, recorder: Recorder) -> Iterable[Change]:
        registry = loaded("tensorflow.python.ops.script_ops").FuncRegistry
        return [Patch(registry, "__call__", before(lambda _: recorder.follow_this_thread()))]
