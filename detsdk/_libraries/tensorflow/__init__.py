"""TensorFlow."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from detsdk._config.settings import Settings
from detsdk._contracts.adapter import Adapter, BuildFacts, Ranks, Saved, Unpacked
from detsdk._contracts.controls import Control, PatchControl, Undo, ValueControl, in_order
from detsdk._libraries.tensorflow import (
    distribute,
    eager,
    generators,
    kernels,
    seeds,
    threads,
)
from detsdk._python.frames import is_named_by_user
from detsdk._python.modules import loaded
from detsdk._python.patches import Change
from detsdk._random import unseeded

if TYPE_CHECKING:
    from pathlib import Path


def _experimental() -> Any:
    return loaded("tensorflow").config.experimental


def _set_op_determinism(enabled: bool) -> None:
    if enabled:
        _experimental().enable_op_determinism()
    else:
        loaded("tensorflow.python.framework.config").disable_op_determinism()


class OpDeterminism(ValueControl):
    """It makes unseeded random ops raise, so where seeds are skipped it brings random ones."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            "tensorflow.op-determinism",
            "`enable_op_determinism`; an operation without a deterministic kernel always raises",
            wanted=True,
            get=lambda: loaded("tensorflow.python.framework.config").is_op_determinism_enabled(),
            put=_set_op_determinism,
        )
        self._settings = settings

    def apply(self) -> Undo:
        return in_order([*seeds.stand_in_for_skipped(self._settings), super().apply()])


def _patch_datasets() -> Iterable[Change]:
    from detsdk._libraries.tensorflow import data  # large, and most programs never need it

    return data.patch_datasets()


def _portable_controls() -> list[Control]:
    from detsdk._contracts.instruction_sets import InstructionSet

    values = (
        ("onednn", "TF_ENABLE_ONEDNN_OPTS", "1", "one default on every CPU"),
        ("simd", "ONEDNN_MAX_CPU_ISA", "AVX2", "oneDNN"),
    )
    return [
        InstructionSet(
            f"tensorflow.portable-{name}", variable, value, module="tensorflow", what=what
        )
        for name, variable, value, what in values
    ]


class TensorFlow(Adapter):
    not_portable = "it is held to AVX2, but some of its kernels use the CPU's approximations"
    stream = generators.GLOBAL
    variables = (
        "TF_CUDNN_DETERMINISTIC",
        "TF_DETERMINISTIC_OPS",
        "TF_ENABLE_ONEDNN_OPTS",
        "TF_NUM_INTEROP_THREADS",
        "TF_XLA_FLAGS",
    )

    def entrances(self) -> list[tuple[object, str]]:
        session = loaded("tensorflow.python.client.session").BaseSession
        return [(type(eager.context()), "ensure_initialized"), (session, "run")]

    def shares_generator_in_use(self) -> bool:
        return eager.has_run() or is_named_by_user("tensorflow")

    def controls(self, settings: Settings) -> list[Control]:
        return [
            *(_portable_controls() if settings.portable else ()),
            *seeds.controls(settings.seed),
            OpDeterminism(settings),
            # Not in the group of the seeds: without them, op determinism brings seeds of its own.
            PatchControl(
                "tensorflow.data",
                "new noise in each epoch of `Dataset.map` and its relatives",
                _patch_datasets,
                group=None,
            ),
            threads.Pool("intra", settings),
            threads.Pool("inter", settings),
            ValueControl(
                "tensorflow.tf32",
                "`enable_tensor_float_32_execution`",
                wanted=settings.tf32,
                get=lambda: _experimental().tensor_float_32_execution_enabled(),
                put=lambda enabled: _experimental().enable_tensor_float_32_execution(enabled),
            ),
        ]

    def chosen_threads(self) -> int | None:
        return threads.configured("intra")

    def read_build(self, folder: Path) -> BuildFacts:
        text = (folder / "python/platform/build_info.py").read_text()
        return _describe(dict(re.findall(r"\('(\w+)', '?([\w.]+)'?\)", text)))

    def inspect_build(self) -> BuildFacts:
        info = loaded("tensorflow").sysconfig.get_build_info()
        return _describe({key: str(value) for key, value in info.items()})

    def save_random(self) -> Undo:
        return seeds.save_streams()

    def replay_random(self) -> Undo:
        return seeds.replay_streams()

    def cost_of_replay(self) -> str | None:
        if not eager.has_run():
            return None
        return (
            "Replaying the random state restarted TensorFlow's random ops that have a seed of "
            "their own or are in a tf.function. They will repeat their earlier draws."
        )

    def save_generator(self, value: Any) -> Undo | None:
        if isinstance(value, loaded("tensorflow").random.Generator):
            return functools.partial(value.reset, value.state.numpy())
        return None

    def as_stream(self, value: object, name: str) -> generators.Instance | None:
        is_generator = isinstance(value, loaded("tensorflow").random.Generator)
        return generators.Instance(name, value) if is_generator else None

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        return unseeded.tracked(loaded("tensorflow").random.Generator)

    def unsaved(self) -> dict[str, str]:
        reason = (
            "tf.data's shuffles and noise, and the tf.random ops in a tf.function, count inside "
            "TensorFlow; make the dataset anew in each epoch, and draw from a tf.random.Generator"
        )
        is_in_use = eager.has_run() and kernels.hold_random_state()
        return {"tensorflow kernels": reason} if is_in_use else {}

    def join_ranks(self, model: object) -> Ranks | None:
        return distribute.join(model)

    def weights(self, model: Any) -> Mapping[str, object] | None:
        if not isinstance(model, loaded("tensorflow").Module):
            return None
        return {f"{n} {each.name}": each.read_value() for n, each in enumerate(model.variables)}

    def unpack(self, value: Any) -> Unpacked | None:
        tf = loaded("tensorflow")
        if isinstance(value, (tf.SparseTensor, tf.IndexedSlices)):
            return {name: getattr(value, name) for name in ("dense_shape", "indices", "values")}
        if isinstance(value, tf.RaggedTensor):
            return {"row_splits": value.row_splits, "values": value.values}
        if not isinstance(value, (tf.Tensor, tf.Variable)):
            return None
        if tf.is_symbolic_tensor(value) or value.dtype in (tf.resource, tf.variant):
            raise TypeError("a symbolic, resource or variant tensor holds no values")
        return {"": value.numpy()}

    def can_save(self, value: object) -> bool:
        tf = loaded("tensorflow")
        return isinstance(value, (tf.Tensor, tf.Variable, tf.SparseTensor, tf.RaggedTensor))

    def save_value(self, value: Any) -> Saved:
        if not isinstance(value, loaded("tensorflow").Variable):
            return Saved()
        return Saved.through_numpy(lambda: loaded("numpy").asarray(value.numpy()), value.assign)


def _describe(info: dict[str, str]) -> BuildFacts:
    is_cuda = info["is_cuda_build"] == "True"
    return {
        "cuda": is_cuda and info.get("cuda_version", True),
        "cudnn": is_cuda and info.get("cudnn_version", True),
        "rocm": info.get("is_rocm_build") == "True",
    }


ADAPTER = TensorFlow()
