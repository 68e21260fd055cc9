"""What lock() sets in ONNX Runtime."""

from __future__ import annotations

import functools
import struct
import weakref
from collections.abc import Callable
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import (
    WRAPPER_REPLACED,
    Control,
    Controls,
    ControlStatus,
    IrreversibleError,
    Undo,
)
from detsdk._libraries.onnxruntime.generators import GLOBAL, node_seed
from detsdk._libraries.onnxruntime.providers import GpuProviders
from detsdk._python.modules import LazyModule
from detsdk._python.objects import instances_of
from detsdk._python.patches import Patch, is_patched
from detsdk._random import managed

ort = LazyModule("onnxruntime")
_sessions: weakref.WeakSet[Any] = weakref.WeakSet()
# For sessions and their options: the thread counts that a lock chose, and not the program.
_supplied: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()
_INTRA, _INTER = "intra_op_num_threads", "inter_op_num_threads"


class Sessions(Control):
    """The settings of each new session, given by a wrapper of its constructor."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("onnxruntime.sessions")
        self._threads = settings.threads_in_use

    def apply(self) -> Undo:
        session_class = ort.InferenceSession
        if not is_patched(session_class, "__init__"):
            _sessions.update(instances_of(session_class))
        self._configure(ort.SessionOptions())  # fail now, not in the user's call
        self._patch = Patch(session_class, "__init__", self._wrap)
        return self._patch.undo

    def _configure(self, options: Any) -> None:
        options.use_deterministic_compute = True
        if self._threads and getattr(options, "use_per_session_threads", True):
            earlier = _supplied.get(options, {})
            free = [n for n in (_INTRA, _INTER) if getattr(options, n) in (0, earlier.get(n))]
            _supplied[options] = dict.fromkeys(free, self._threads)
            for name in free:
                setattr(options, name, self._threads)

    def _wrap(self, original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def init(
            session: Any, path_or_bytes: Any, sess_options: Any = None, *args: Any, **kwargs: Any
        ) -> None:
            options = ort.SessionOptions() if sess_options is None else sess_options
            if isinstance(options, ort.SessionOptions):  # else let it raise its own error
                self._configure(options)
            original(session, path_or_bytes, options, *args, **kwargs)
            _sessions.add(session)
            _supplied[session] = _supplied.get(options, {})

        return init

    def read(self) -> ControlStatus:
        if not self._patch.in_place():
            return WRAPPER_REPLACED
        options = [session.get_session_options() for session in _sessions]
        if loose := sum(not self._holds_in(session) for session in _sessions):
            fix = "call lock() before making an InferenceSession"
            found = f"{loose} of {len(options)} sessions have other settings"
            return ControlStatus("too-late", found, fix)
        counts = sorted({each.intra_op_num_threads for each in options} or {self._threads or 0})
        shown = ", ".join(str(count or "automatic") for count in counts)
        return ControlStatus("applied", f"threads {shown}")

    def _holds_in(self, session: Any) -> bool:
        options = session.get_session_options()
        if not (options and options.use_deterministic_compute):
            return False
        if not self._threads or not getattr(options, "use_per_session_threads", True):
            return True
        count = options.intra_op_num_threads
        is_users = count and _INTRA not in _supplied.get(session, {})
        return bool(is_users or count == self._threads)


class RandomNodes(Control):
    """The seed of random nodes, to which each adds its index. Their generator takes 0 for 1.

    So a small seed would give two nodes, or two seeds, the same noise. The seed is hashed, to a
    multiple of 128 that a float attribute can hold, which is how it is read back.
    """

    def __init__(self, seed: int) -> None:
        super().__init__("onnxruntime.seed")
        self._seed = seed
        self._confirmed: bool | None = None
        self._earlier_sessions: weakref.WeakSet[Any] = weakref.WeakSet()

    def apply(self) -> Undo:
        GLOBAL.put(node_seed(self._seed))
        deactivate = managed.activate(GLOBAL)
        self._earlier_sessions.update(_sessions)

        def undo() -> None:
            deactivate()
            raise IrreversibleError("ONNX Runtime's seed cannot be unset", quiet=True)

        return undo

    def withdraw(self) -> Undo:
        return managed.withdraw(GLOBAL.name)

    def read(self) -> ControlStatus:
        # The first session starts the runtime, with its global pools and telemetry: not ours to do.
        if self._confirmed is None and _sessions:
            self._confirmed = _unseeded_node_draws_as(GLOBAL.seed)
        if self._confirmed is None:
            return ControlStatus("pending", "", "set, and read back once there is a session")
        if self._earlier_sessions:
            fix = "random nodes in the sessions made before lock() keep their seed; make them anew"
            return ControlStatus("too-late", "", fix, notice=True)  # few models have any
        if not self._confirmed:
            return ControlStatus("skipped", "", "the program has set a seed of its own")
        return ControlStatus("applied", f"derived from {self._seed}")


def _field(number: int, value: int | bytes) -> bytes:
    """A protobuf field, for numbers and lengths below 128."""
    key = number << 3 | (0 if isinstance(value, int) else 2)
    head = bytes([key] if key < 128 else [key & 127 | 128, key >> 7])
    return head + (bytes([value]) if isinstance(value, int) else bytes([len(value)]) + value)


def _unseeded_node_draws_as(seed: int) -> bool:
    """Run a model of two RandomUniform nodes, of which the second names its seed."""
    shape = _field(5, _field(1, b"shape") + _field(8, 4) + _field(20, 7))
    named_seed = _field(5, _field(1, b"seed") + b"\x15" + struct.pack("<f", seed) + _field(20, 1))
    graph = _field(2, b"g")
    for output, attributes in (b"a", shape), (b"b", shape + named_seed):
        graph += _field(1, _field(2, output) + _field(4, b"RandomUniform") + attributes)
        graph += _field(12, _field(1, output) + _field(2, _field(1, _field(1, 1))))
    model = _field(1, 7) + _field(8, _field(2, 13)) + _field(7, graph)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    _sessions.discard(session)
    unseeded, seeded = session.run(None, {})
    return bool(unseeded.tobytes() == seeded.tobytes())


class OnnxRuntimeControls(Controls):
    """The controls of ONNX Runtime."""

    def entry_points(self) -> list[tuple[object, str]]:
        session = ort.InferenceSession
        return [(session, name) for name in dir(session) if name.startswith("run")]

    def controls(self, settings: Settings) -> list[Control]:
        return [
            RandomNodes(settings.seed),
            Sessions(settings),
            GpuProviders(settings.tf32, _sessions),
        ]
