"""Caffe2's seeds and engines belong to each operator, so the lock edits nets as they are run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, ControlStatus, PatchControl
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import lock_state, scopes

#: The native functions that take definitions as bytes, and which arguments those are.
_ENTRIES = {
    "create_net": ("NetDef", 1),
    "run_net_once": ("NetDef", 1),
    "run_operator_once": ("OperatorDef", 1),
}
Edit = Callable[[Any, Any], None]  # of an operator, given its net's device


def _edited(definition: Any, kind: str, edit: Edit) -> bytes:
    if not isinstance(definition, bytes):
        definition = loaded("caffe2.python.workspace").StringifyProto(definition)
    message = getattr(loaded("caffe2.proto.caffe2_pb2"), kind).FromString(definition)
    for operator in message.op if kind == "NetDef" else [message]:
        edit(operator, message.device_option)
    return bytes(message.SerializeToString())


def _patches(edit: Edit) -> list[Patch]:
    def patch(owner: Any, name: str, kind: str, count: int) -> Patch:
        @functools.wraps(edit)  # patches stack by their wrapper's name
        def call(original: Function, *args: Any, **kwargs: Any) -> Any:
            edited = [_edited(each, kind, edit) for each in args[:count]]
            return original(*edited, *args[count:], **kwargs)

        return Patch(owner, name, around(call))

    workspace = loaded("caffe2.python.workspace")
    native = [patch(workspace.C, name, *entry) for name, entry in _ENTRIES.items()]
    return [*native, patch(workspace, "Predictor", "NetDef", 2)]


def _give_seed(operator: Any, net_device: Any) -> None:
    """Give an operator its own seed: with the net's, two fillers would draw the same weights."""
    device = operator.device_option
    if device.HasField("random_seed") or net_device.HasField("random_seed"):
        return
    if key := scopes.next_key("operator", scopes.site("caffe2")):
        if not operator.HasField("device_option"):
            device.MergeFrom(net_device)
        device.random_seed = key.seed32("caffe2")


def _unwanted(settings: Settings | None) -> list[str]:
    switches = {"NNPACK": settings.nnpack, "CUDNN": settings.cudnn} if settings else {}
    return [engine for engine, is_on in switches.items() if is_on is False]


def _drop_engines(operator: Any, _: Any) -> None:
    if unwanted := _unwanted(lock_state.settings):
        # Naming the default also overrides SetOpEnginePref and its relatives.
        kept = [name for name in operator.engine.split(",") if name and name not in unwanted]
        operator.engine = ",".join([*kept, "DEFAULT"] if "DEFAULT" not in kept else kept)


class _PlainEngines(PatchControl):
    def read(self) -> ControlStatus:
        status, unwanted = super().read(), _unwanted(lock_state.settings)
        if not unwanted:
            return ControlStatus("skipped", "", "left as they are")
        applied = ControlStatus("applied", f"no {' or '.join(unwanted)}")
        return applied if status.state == "applied" else status


class Caffe2Controls(Controls):
    """The controls of Caffe2."""

    def controls(self, settings: Settings) -> list[Control]:
        return [
            PatchControl("caffe2.seed", lambda: _patches(_give_seed)),
            _PlainEngines("caffe2.engines", lambda: _patches(_drop_engines)),
        ]
