"""Each of torch's operations, forward, backward and in the optimizer, from a dispatch mode."""

from __future__ import annotations

import functools
import re
import sys
from importlib import import_module
from typing import Any, NamedTuple

from detsdk._contracts.tracing import Recorder
from detsdk._libraries.torch import memory
from detsdk._python.modules import loaded
from detsdk._python.objects import is_users_class

torch = loaded("torch")
_UNINITIALISED = re.compile(r"(new_)?empty\w*|resize_(as_)?")
#: These take no more than a shape from their first argument.
_OVERWRITING = re.compile(
    r"(copy|fill|zero|set|uniform|normal|bernoulli|random|exponential)_|\w+_like|new_\w+"
)
_VALUES = (torch.Tensor, bool, int, float, complex, torch.Generator)
_REMEMBERED_NODES = 20_000
_CAN_SKIP_CODE = hasattr(torch._C._dynamo.eval_frame, "set_code_exec_strategy")


class _Kind(NamedTuple):
    name: str
    is_traced: bool
    #: The position and the keyword of each argument that it writes to.
    written: tuple[tuple[int, str], ...]
    first_input: int
    draws: bool
    is_collective: bool
    is_native: bool = False


@functools.cache
def _kind_of(func: Any) -> _Kind:
    if not hasattr(func, "_schema"):  # a higher-order operator, such as `cond`
        return _Kind(str(func), True, (), 0, False, False)
    space, _, name = func._schema.name.partition("::")
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(func._schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write)
        or argument.name in ("running_mean", "running_var")  # the schemas omit these
    )
    is_idle = func.is_view or space in ("profiler", "prim") or _UNINITIALISED.fullmatch(name)
    draws = torch.Tag.nondeterministic_seeded in func.tags
    first_input = int(bool(_OVERWRITING.fullmatch(name)))
    name, is_native = f"{space}.{name}", space == "aten"
    return _Kind(name, not is_idle, written, first_input, draws, "c10d" in space, is_native)


def _values(items: Any, into: list[Any]) -> list[Any]:
    for item in items:
        if isinstance(item, _VALUES):
            into.append(item)
        elif isinstance(item, (list, tuple)):
            _values(item, into)
    return into


def _running_layer() -> Any:
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name == "forward":
            layer = frame.f_locals.get("self")
            if isinstance(layer, torch.nn.Module):
                return layer
        frame = frame.f_back
    return None


class WatchingMode(import_module("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
    """A dispatch mode that only looks, and leaves compiled code as it is."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or a compiled function would run eagerly, and stay so

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # torch's own way to keep the compiler out would import it, which takes seconds.
        return not _CAN_SKIP_CODE


class Operations(WatchingMode):
    """A dispatch mode that reports each operation to the tracer."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        #: The forward line of each recent autograd node, by its number.
        self._lines: dict[int, str | None] = {}
        # Fail now, and not inside the program's operation.
        self._next_node = torch.autograd._get_sequence_nr
        self._running_node = torch._C._current_autograd_node
        memory.forget_all()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, recorder = kwargs or {}, self._recorder
        if recorder.is_busy():
            return func(*args, **kwargs)
        token = recorder.pause()
        try:
            kind, facts = _kind_of(func), self._facts()
            operation = self._begin(kind, args, kwargs, facts) if kind.is_traced else None
            if kind.is_native and not types:
                result = func(*args, **kwargs)
            else:  # it may run the user's code
                recorder.resume(token)
                try:
                    result = func(*args, **kwargs)
                finally:
                    token = recorder.pause()
            if operation is not None:
                self._end(operation, kind, args, kwargs, result)
            return result
        finally:
            recorder.resume(token)

    def _begin(self, kind: _Kind, args: Any, kwargs: Any, facts: dict[str, Any]) -> Any:
        inputs = _values(args[kind.first_input :], [])
        if kwargs:
            outs = [keyword for _, keyword in kind.written]
            _values([value for keyword, value in kwargs.items() if keyword not in outs], inputs)
        generators = [kwargs.get("generator") or torch.default_generator] if kind.draws else []
        if kind.is_collective:
            facts["joins"] = True
        operation = self._recorder.begin_operation(kind.name, inputs + generators, facts)
        return operation, inputs, generators

    def _end(self, begun: Any, kind: _Kind, args: Any, kwargs: Any, result: Any) -> None:
        (operation, inputs, generators), outputs = begun, _values((result,), [])
        if kind.written:
            given = [args[at] if at < len(args) else kwargs.get(name) for at, name in kind.written]
            _values(given, outputs)
        if len(outputs) > 1:
            outputs = list({id(each): each for each in outputs}.values())
        for each in inputs if kind.is_collective else outputs:
            memory.forget(each)
        # A collective may still be writing its result.
        self._recorder.end_operation(operation, [] if kind.is_collective else outputs + generators)

    def _facts(self) -> dict[str, Any]:
        if (node := self._running_node()) is not None:
            # A Function of the user's has backward lines of its own.
            is_users = is_users_class(getattr(node, "_forward_cls", torch.Tensor))
            return {"backward": "" if is_users else self._lines.get(node._sequence_nr()) or ""}
        if len(self._lines) > _REMEMBERED_NODES:
            self._lines = dict(list(self._lines.items())[_REMEMBERED_NODES // 2 :])
        # Autograd has numbered this operation's node already.
        self._lines.setdefault(self._next_node() - 1, self._recorder.place())
        return {"layer": _running_layer}
