"""The ways to run a function of TensorFlow's in a script."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._contracts.scripts import AS_IT_IS, PICKLED, Scripts, Source, Way

_IMPORTS = ("import tensorflow as tf",)
_BODY = """\
tf.config.run_functions_eagerly({eagerly})
tensors = {{name: tf.constant(x) for name, x in arrays.items()}}
return [np.asarray(y) for y in {model}(**tensors)]"""
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


class TensorFlowScripts(Scripts):
    """TensorFlow in a script."""

    def ways(self, form: str, objects: Sequence[Any]) -> Iterator[Way]:
        if form != PICKLED:
            return

        def way(name: str, model: str = "model", onednn: str | None = None) -> Way:
            body = _BODY.format(eagerly=name == "eager", model=model)
            onednn = onednn or os.environ.get(_ONEDNN)
            title = "TensorFlow" if name == AS_IT_IS else f"TensorFlow, {name}"
            return Way(name, title, body, _IMPORTS, {_ONEDNN: onednn} if onednn else {})

        yield from map(way, (AS_IT_IS, "eager", "its own tf.function"))
        yield way("graph", "tf.function(model)")
        yield way("XLA", "tf.function(model, jit_compile=True)")
        yield from (way("oneDNN", onednn="1"), way("Eigen", onednn="0"))

    def conversion(self, value: Any) -> Source | None:
        is_own = self.library.arrays.is_array(value)
        return Source("tf.convert_to_tensor({})", _IMPORTS) if is_own else None
