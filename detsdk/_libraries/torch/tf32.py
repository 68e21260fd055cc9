"""TF32, through both of torch's APIs: the old one's getters raise when the two disagree."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from detsdk._contracts.controls import Control, ControlStatus, Undo, changed_since
from detsdk._python.modules import LazyModule

torch = LazyModule("torch")


def _new_switches() -> dict[str, Any]:
    backends = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return {}
    return {"matmul": backends.cuda.matmul, "conv": backends.cudnn.conv, "rnn": backends.cudnn.rnn}


def _enabled() -> dict[str, bool]:
    if switches := _new_switches():
        return {name: switch.fp32_precision == "tf32" for name, switch in switches.items()}
    return {
        "matmul": torch.backends.cuda.matmul.allow_tf32,
        "conv": torch.backends.cudnn.allow_tf32,
    }


def _old_value(get: Callable[[], object], default: object) -> object:
    try:
        return get()
    except RuntimeError:  # the program has used the new API alone, which leaves the old defaults
        return default


def _set_old(matmul: object, cudnn: object) -> None:
    torch.set_float32_matmul_precision(matmul)
    torch.backends.cudnn.allow_tf32 = cudnn


class Tf32(Control):
    """Whether float32 products may be computed in TF32."""

    def __init__(self, wanted: bool | None) -> None:
        super().__init__("torch.tf32")
        self._wanted = wanted

    def apply(self) -> Undo | None:
        if self._wanted is None:
            return None
        matmul = _old_value(torch.get_float32_matmul_precision, "highest")
        cudnn = _old_value(lambda: torch.backends.cudnn.allow_tf32, True)
        switches = list(_new_switches().values())
        # The old setter also changes oneDNN's precision.
        touched = [*switches, torch.backends.mkldnn.matmul] if switches else []
        before = [(switch, switch.fp32_precision) for switch in touched]

        _set_old("high" if self._wanted else "highest", self._wanted)
        for switch in switches:
            switch.fp32_precision = "tf32" if self._wanted else "ieee"

        def undo() -> None:
            _set_old(matmul, cudnn)
            for switch, precision in before:
                switch.fp32_precision = precision

        return undo

    def read(self) -> ControlStatus:
        enabled = _enabled()
        used_in = [name for name, is_on in enabled.items() if is_on]
        value = f"on in {', '.join(used_in)}" if used_in else "off"
        if self._wanted is None:
            return ControlStatus("skipped", value, "left as it is")
        if set(enabled.values()) != {self._wanted}:
            return changed_since(value, self._wanted, self.name)
        return ControlStatus("applied", value)
