"""TorchScript and `torch.compile`, whose fused kernels no mode sees, and the making of graphs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from detsdk._libraries.torch.invariant.operators import Operators
from detsdk._libraries.torch.invariant.tensors import Handler
from detsdk._libraries.torch.tracing import set_compiler_action
from detsdk._python.modules import loaded
from detsdk._python.patches import ImportHook, Patch
from detsdk._python.wrappers import Function, around

torch = loaded("torch")
_native, _Proxy = torch._C, import_module("torch.fx").Proxy
_TRACING_MODES = _native._TorchDispatchModeKey.FAKE, _native._TorchDispatchModeKey.PROXY
_COMPILER = "torch._dynamo.eval_frame"


def is_being_captured() -> bool:
    """Whether a graph is being made, as by `torch.export`. It gets torch's plain operators."""
    if _native._len_torch_dispatch_stack():
        modes = map(_native._get_dispatch_mode, _TRACING_MODES)
        if any(each is not None for each in modes):
            return True
    return _native._get_tracing_state() is not None


def unless_captured(handler: Handler) -> Handler:
    """The handler, for all calls but those that go into a graph."""

    def handle(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if is_being_captured() or any(isinstance(e, _Proxy) for e in (*args, *kwargs.values())):
            return function(*args, **kwargs)
        return handler(mode, function, args, kwargs)

    return handle


@functools.cache
def take_over(is_on: Callable[[], bool]) -> None:
    """From now on, run scripts and compiled functions step by step in a thread where `is_on()`.

    The patches stay, since threads come and go with each call. Elsewhere they change nothing.
    """

    @around
    def run_script(original: Function, script: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_on() or is_being_captured():
            return original(script, *args, **kwargs)
        if not vars(script).get("_is_unfused"):  # plain calls have left their fused kernels
            script._debug_flush_compilation_cache()
            script._is_unfused = True
        with torch.jit.optimized_execution(False):
            return Operators(script).run(original, script, *args, **kwargs)

    for kind in _native.ScriptFunction, _native.ScriptMethod:
        Patch(kind, "__call__", run_script)

    @contextmanager
    def importing(_: str) -> Iterator[None]:
        yield
        _keep_eager(is_on)

    if _COMPILER in sys.modules:
        _keep_eager(is_on)
    else:
        ImportHook(importing).watch([_COMPILER])


def _keep_eager(is_on: Callable[[], bool]) -> None:
    """`set_stance("force_eager")` for single threads. Without it, each call breaks the graph."""

    def is_eager() -> bool:
        return is_on() and not getattr(torch.compiler, "is_exporting", bool)()

    def get(stance: Any) -> Any:
        return "force_eager" if is_eager() else vars(stance)["stance"]

    def put(stance: Any, value: Any) -> None:
        vars(stance)["stance"] = value

    @around
    def switch(original: Function, callback: Any) -> Any:
        return original(None if callback and is_eager() else callback)

    compiler = sys.modules[_COMPILER]
    if kind := getattr(compiler, "DynamoStance", None):
        kind.stance = property(get, put)
    else:  # before 2.6, where the compiler would not even notice a mode
        set_compiler_action([is_eager.__code__, is_on.__code__], "SKIP", "SKIP")
        names = "_maybe_set_eval_frame", "set_eval_frame"
        Patch(compiler, next((e for e in names if hasattr(compiler, e)), names[1]), switch)
