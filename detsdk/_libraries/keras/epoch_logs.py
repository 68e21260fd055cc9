"""What a `fit` has measured so far in an epoch, for the callbacks at the end of a resumed one."""

from __future__ import annotations

import ctypes
import sys
from types import FrameType
from typing import Any

from detsdk._python.modules import LazyModule
from detsdk._random import lock_state
from detsdk.errors import Message, describe

keras, numpy = LazyModule("keras"), LazyModule("numpy")
_JAX_STATE = [f"{e}_variables" for e in ("trainable", "non_trainable", "optimizer", "metrics")]
_OTHER_METRICS = Message(
    "The snapshot's metrics do not fit the model ({}), so the logs of the resumed epoch leave out "
    "its earlier batches. Compile the model as before, or take the snapshot in on_epoch_end.",
    code="state-not-restored",
)


def _as_array(value: Any) -> Any:
    if keras.ops.is_tensor(value):
        return keras.ops.convert_to_numpy(value)
    return numpy.array(value) if isinstance(value, (int, float)) else value


def save(fit: FrameType) -> dict[str, Any]:
    """Return the metrics' variables, and those of the last step's logs that are numbers."""
    logs = fit.f_locals.get("logs")
    arrays = {name: _as_array(logs[name]) for name in logs} if isinstance(logs, dict) else {}
    return {
        "metrics": [each.numpy().tolist() for each in fit.f_locals["self"].metrics_variables],
        "logs": {name: each.tolist() for name, each in arrays.items() if hasattr(each, "tolist")},
    }


def load(fit: FrameType, saved: dict[str, Any] | None) -> None:
    """Have the epoch that is beginning go on from what `save` returned, if anything."""
    model = fit.f_locals["self"]
    if saved is not None:
        _load_metrics(model, fit.f_locals["epoch_iterator"], saved)
    # The epoch may have no batch left, and its end needs what a step leaves behind.
    _set_local(fit, "logs", dict(saved["logs"]) if saved else {})
    if keras.backend.backend() == "jax":
        state = model._get_jax_state(**dict.fromkeys(_JAX_STATE, True))
        model._jax_state = dict(zip(_JAX_STATE, state))


def _load_metrics(model: Any, iterator: Any, saved: dict[str, Any]) -> None:
    values = [numpy.array(each) for each in saved["metrics"]]
    if len(model.metrics_variables) < len(values) and keras.backend.backend() == "tensorflow":
        spec = iterator.data_adapter.get_tf_dataset().element_spec
        try:
            model._symbolic_build(data_batch=spec)  # there the first step would make them
        except Exception as error:  # noqa: BLE001  # a model with its own step need not be callable
            lock_state.report_problem(_OTHER_METRICS.format(describe(error)))
            return
    variables = model.metrics_variables
    if [tuple(each.shape) for each in variables] != [each.shape for each in values]:
        lock_state.report_problem(_OTHER_METRICS.format("it has others"))
        return
    for variable, value in zip(variables, values):
        variable.assign(value.astype(variable.dtype))


def _set_local(frame: FrameType, name: str, value: object) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # until then that is a copy
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
