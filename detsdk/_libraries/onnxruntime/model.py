"""Running ONNX Runtime's sessions. Settings belong to a session, so each variation is a new one."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from detsdk._contracts.model import (
    BackendPair,
    CheckSkippedError,
    Function,
    InputSpec,
    LoadedModel,
    Model,
    Signature,
    Work,
    feed_for,
)
from detsdk._python.modules import loaded

ort = loaded("onnxruntime")
_CPU = "CPUExecutionProvider"
_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_FLOATS = ("float64", "float32", "float16", "bfloat16")  # finest first
_OPTIONS = ("graph_optimization_level", "execution_mode", "use_deterministic_compute")
_SILENT = 4  # its errors arrive as exceptions too


def _sessions(objects: Sequence[Any]) -> list[Any]:
    return [each for each in objects if issubclass(type(each), ort.InferenceSession)]


def source_of(session: Any) -> Any:
    return session._model_path or session._model_bytes


def options_of(session: Any) -> dict[str, Any]:
    options = session.get_session_options()
    return {name: getattr(options, name) for name in (*_OPTIONS, "intra_op_num_threads")}


def new_session(source: Any, values: Mapping[str, Any], providers: Sequence[Any]) -> Any:
    options = ort.SessionOptions()
    for name, value in {**values, "log_severity_level": _SILENT}.items():
        setattr(options, name, value)
    return ort.InferenceSession(source, options, providers=providers)


def providers_of(session: Any) -> list[Any]:
    options = session.get_provider_options()
    return [(name, options.get(name, {})) for name in session.get_providers()]


class _Noting:
    """Stands in for a session's native part, and notes that it was run."""

    def __init__(self, native: Any, note: Callable[[], None]) -> None:
        self._native, self._note = native, note

    def __getattr__(self, name: str) -> Any:
        if name.startswith("run"):
            self._note()
        return getattr(self._native, name)


def _rebuilt(fn: Function, sessions: Sequence[Any], rebuild: Callable[[Any], Any]) -> Function:
    """`fn`, with new sessions at work inside the ones that it holds."""

    def run(*args: Any, **kwargs: Any) -> Any:
        runs: list[None] = []
        with ExitStack() as stack:
            for session in sessions:
                other = rebuild(session)
                native = _Noting(other._sess, lambda: runs.append(None))
                # At an error, the fallback would quietly rebuild the user's session.
                for name, value in ("_sess", native), ("_enable_fallback", False):
                    stack.callback(setattr, session, name, getattr(session, name))
                    setattr(session, name, value)
            result = fn(*args, **kwargs)
        if not runs:
            raise CheckSkippedError("It did not run the session that it refers to.")
        return result

    return run


def _at_level(level: Any, providers: Sequence[Any] | None, session: Any) -> Any:
    options = {**options_of(session), "graph_optimization_level": level}
    return new_session(source_of(session), options, providers or providers_of(session))


def _in_float64(session: Any) -> Any:
    from detsdk._libraries.onnxruntime.float64 import widened_model

    options = {"graph_optimization_level": ort.GraphOptimizationLevel.ORT_DISABLE_ALL}
    try:
        return new_session(widened_model(source_of(session)), options, [_CPU])
    except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
        kernel = str(error).rpartition(" : ")[2]
        raise CheckSkippedError(f"ONNX Runtime lacks a float64 kernel: {kernel}.") from None


def _specs(declared: Sequence[Any]) -> list[InputSpec] | None:
    """A session's inputs or outputs, or None if one is no tensor."""
    specs = []
    for each in declared:
        if not each.type.startswith("tensor("):
            return None
        kind = each.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(n if isinstance(n, int) and n >= 0 else None for n in each.shape)
        specs.append(InputSpec(each.name, shape, _DTYPES.get(kind, kind)))
    return specs


class _Session:
    def __init__(self, session: Any) -> None:
        self.session, self.__name__ = session, "The session"

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        feed = feed_for([each.name for each in self.session.get_inputs()], args, kwargs)
        names = [each.name for each in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feed)))


class OnnxRuntimeModel(Model):
    """The models of ONNX Runtime."""

    def as_function(self, value: Any) -> Function | None:
        return _Session(value) if isinstance(value, ort.InferenceSession) else None

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        wanted, available = ("CUDAExecutionProvider", _CPU), ort.get_available_providers()
        session = new_session(str(path), {}, [each for each in wanted if each in available])
        return LoadedModel(_Session(session), _specs(session.get_inputs()))

    def signature(self, fn: Function) -> Signature | None:
        if type(fn) is not _Session:
            return None
        weights = [each.name for each in fn.session.get_overridable_initializers()]
        return Signature(_specs(fn.session.get_inputs()), keywords=weights)

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        for session in _sessions(objects):
            if session.get_providers()[0].startswith(("CUDA", "Tensorrt")):
                yield "tf32"
            ends = {spec.dtype for spec in _specs(session.get_outputs()) or ()}
            yield from [name for name in _FLOATS if name in ends][:1]

    def in_float64(self, work: Work, fn: Function) -> Function:
        sessions = _sessions(work.objects)
        if sessions and importlib.util.find_spec("onnx") is None:
            raise CheckSkippedError(
                "Making a float64 copy of an ONNX model needs the onnx package."
            )
        return _rebuilt(fn, sessions, _in_float64) if sessions else fn

    def backends(self, work: Work) -> Iterator[BackendPair]:
        fast, levels = work.fn, ort.GraphOptimizationLevel
        if sessions := _sessions(work.objects):
            plain = _rebuilt(fast, sessions, partial(_at_level, levels.ORT_DISABLE_ALL, [_CPU]))
            chosen = (options_of(each)["graph_optimization_level"] for each in sessions)
            if all(level == levels.ORT_DISABLE_ALL for level in chosen):
                fast = _rebuilt(fast, sessions, partial(_at_level, levels.ORT_ENABLE_ALL, None))
            yield BackendPair(("optimised", "not optimised"), fast, plain, lambda: True)
