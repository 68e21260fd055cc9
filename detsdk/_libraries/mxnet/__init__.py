"""Apache MXNet."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from detsdk._config.settings import THREADS, Settings
from detsdk._contracts.adapter import Adapter, Array, BuildFacts, Layers, Saved, Unpacked
from detsdk._contracts.controls import Control, SeedControl, Undo, replays
from detsdk._contracts.env_controls import EnvControl, ReadOnceEnvControl
from detsdk._libraries.native import outer_count
from detsdk._python.frames import is_named_by_user
from detsdk._python.modules import is_loaded, loaded
from detsdk._random.managed import SeedOnly
from detsdk._system.cpus import allowed_cpus

_FEATURES = {"cuda": "CUDA", "cudnn": "CUDNN", "onednn": "MKLDNN", "openblas": "BLAS_OPEN"}


_STREAM = SeedOnly("mxnet", "mxnet.random", "seed")
_seed = _STREAM.put


def _draw() -> list[int]:
    mx = loaded("mxnet")
    return list(mx.nd.random.randint(0, 2**31 - 1, (2,), ctx=mx.cpu()).asnumpy().tolist())


def _default_threads() -> str:
    """The rule in MXNet's src/engine/openmp.cc."""
    import platform

    is_x86 = platform.machine().lower() in ("x86_64", "amd64", "i686")
    return str(max(1, len(allowed_cpus()) // (2 if is_x86 else 1)))


def _variable(name: str, variable: str, value: str) -> EnvControl:
    return EnvControl(f"mxnet.{name}", f"`{variable}={value}`", {variable: value})


class MXNet(Adapter):
    not_portable = "its kernels follow the CPU, and only its thread count is pinned"
    stream = _STREAM
    variables = ("MXNET_CPU_WORKER_NTHREADS", "MXNET_ENGINE_TYPE", "MXNET_MKLDNN_ENABLED")

    def shares_generator_in_use(self) -> bool:
        return is_named_by_user("mxnet")

    def controls(self, settings: Settings) -> list[Control]:
        count = str(settings.threads)
        holds = functools.partial(replays, _seed, _draw)
        return [
            SeedControl(
                "mxnet.seed",
                "`mx.random.seed`",
                settings.seed,
                put=_seed,
                holds=holds,
                save=None,
                stream=_STREAM,
            ),
            _variable("enforce-determinism", "MXNET_ENFORCE_DETERMINISM", "1"),
            _variable("cudnn-autotune", "MXNET_CUDNN_AUTOTUNE_DEFAULT", "0"),
            _variable("safe-accumulation", "MXNET_SAFE_ACCUMULATION", "1"),
            # MXSetNumOMPThreads does not reach the engine's worker, so only the variable counts.
            ReadOnceEnvControl(
                "mxnet.threads",
                "`OMP_NUM_THREADS`, which MXNet reads while it is imported",
                "OMP_NUM_THREADS",
                count,
                accepts=lambda value: outer_count(value) == count,
                was_read=lambda: is_loaded("mxnet"),
                deadline=f"`import mxnet` to get {count} threads",
                fallback=_default_threads,
                group=THREADS,
                insist=settings.threads_given,
            ),
        ]

    def inspect_build(self) -> BuildFacts:
        features = loaded("mxnet").runtime.Features()
        return {
            name: key in features and features.is_enabled(key) for name, key in _FEATURES.items()
        }

    def replay_random(self) -> Undo:
        # The state cannot be saved. A seed from the stream itself at least replays nothing.
        return functools.partial(_seed, _draw()[0])

    def unpack(self, value: Any) -> Unpacked | None:
        if not self.can_save(value):
            return None
        if value.stype != "default":
            return {"shape": value.shape, **_sparse_parts(value)}
        array = value.asnumpy()
        if array.dtype.names == ("bfloat16",):
            return Array("bfloat16", array.view("uint16"), _decode_bfloat16)
        return {"": array}

    def can_save(self, value: object) -> bool:
        return isinstance(value, loaded("mxnet").nd.NDArray)

    def save_value(self, value: Any) -> Saved:
        autograd = loaded("mxnet").autograd
        with autograd.pause():
            kept = value.copy()

        def restore() -> bool:
            changed = _bytes(value) != _bytes(kept)
            if changed:
                with autograd.pause():
                    kept.copyto(value)
            return changed

        return Saved(restore, [value.grad] if value.stype == "default" else [])

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        is_block = isinstance(value, loaded("mxnet").gluon.Block)
        return _dropout_in_training(value) if is_block else None


def _sparse_parts(value: Any) -> dict[str, Any]:
    names = ("indices", "data", "indptr") if value.stype == "csr" else ("indices", "data")
    return {name: getattr(value, name) for name in names}


def _bytes(value: Any) -> list[bytes]:
    parts = [value] if value.stype == "default" else _sparse_parts(value).values()
    return [part.asnumpy().tobytes() for part in parts]


def _decode_bfloat16(bits: Any) -> Any:
    return (bits.astype("uint32") << 16).view("float32").astype("float64")


@contextmanager
def _dropout_in_training(model: Any) -> Iterator[Layers]:
    """Training mode belongs to the call. The hook is on the root: hybridized children have none."""
    mx = loaded("mxnet")
    blocks: list[Any] = []
    model.apply(blocks.append)
    names: Layers = {}

    def note(block: Any, inputs: Any) -> None:
        if mx.autograd.is_training():
            names.update(
                (id(b), f"{b.name} (Dropout)") for b in blocks if isinstance(b, mx.gluon.nn.Dropout)
            )

    handle = model.register_forward_pre_hook(note)
    try:
        yield names
    finally:
        handle.detach()


ADAPTER = MXNet()
