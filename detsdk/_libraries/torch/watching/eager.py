"""A dispatch mode that reports each operation, and global hooks that say which module runs it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from detsdk._contracts.layers import Computed, LayerCall, Watcher
from detsdk._libraries.torch.operations import WatchingMode
from detsdk._libraries.torch.watching.tensors import floats_of, key_of, rounding_of, tensors_in
from detsdk._python import trees
from detsdk._python.modules import loaded

torch = loaded("torch")
_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
_UNINITIALISED = re.compile(r"(^|[._])(empty|resize)")


@dataclass
class _Call:
    """A module that is running."""

    module: Any
    path: str
    #: Copies of its arguments, if they are wanted.
    args: tuple[Any, ...] | None
    has_told: bool = False


def shown(path: str, kind: str) -> tuple[str, str]:
    """A module's name in a report, and its path without the compiler's wrappers."""
    path = ".".join(each for each in path.split(".") if each != "_orig_mod")
    return f"{path or 'the model'} ({kind})", path


def copied(value: Any) -> Any:
    """The value, with copies of its tensors."""
    return trees.replaced(
        value, lambda each: each.detach().clone() if torch.is_tensor(each) else each
    )


def _is_leaf(module: Any) -> bool:
    """Whether it has no layers inside. Packed and parametrized weights are modules too."""
    inner = (name for name, _ in module.named_children())
    return all(each in ("_packed_params", "parametrizations") for each in inner)


class Watch:
    """One run under watch."""

    def __init__(self, watcher: Watcher, models: Sequence[Any]) -> None:
        self.watcher = watcher
        self._calls: list[_Call] = []
        self._paths: dict[int, str] = {}
        self._owners: dict[Hashable, list[Any]] = {}
        for model in models:
            self._learn(model, "")

    def _learn(self, model: Any, path: str) -> None:
        for name, module in model.named_modules(prefix=path):
            self._paths.setdefault(id(module), name)
            for weight in module.parameters(recurse=False):
                self._owners.setdefault(key_of(weight), []).append(module)

    def _owner(self, running: _Call, args: Any) -> _Call:
        """The layer whose weights an operation takes. A traced model does not call its layers."""
        held = [self._owners[key] for key in map(key_of, tensors_in(args)) if key in self._owners]
        inside = f"{running.path}." if running.path else ""
        for module in held[0] if held and not _is_leaf(running.module) else ():
            path = self._paths[id(module)]
            is_sole = all(any(module is each for each in owners) for owners in held)
            if is_sole and module is not running.module and path.startswith(inside):
                return _Call(module, path, None)
        return running

    @contextmanager
    def running(self) -> Iterator[None]:
        # A hook on a module itself would switch off its fused path.
        hooks = torch.nn.modules.module
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global")
            stack.enter_context(hooks.register_module_forward_pre_hook(self._before))
            stack.enter_context(hooks.register_module_forward_hook(self._after))
            stack.enter_context(_Operations(self))
            yield

    @contextmanager
    def aside(self) -> Iterator[None]:
        """A context for detsdk's own work with tensors."""
        with self.watcher.muted(), torch._C.DisableTorchFunction():
            yield

    def _before(self, module: Any, args: Any) -> None:
        if not _is_compiling() and self.watcher.is_listening:
            with self.aside():
                if id(module) not in self._paths:
                    self._learn(module, self._calls[-1].path if self._calls else "")
                kept = copied(args) if self.watcher.keeps_inputs and _is_leaf(module) else None
            self._calls.append(_Call(module, self._paths[id(module)], kept))

    def _after(self, module: Any, args: Any, output: Any) -> None:
        if _is_compiling() or not self.watcher.is_listening:
            return
        while self._calls and self._calls[-1].module is not module:  # an error was caught
            self._calls.pop()
        if (
            self._calls
            and not self._calls[-1].has_told
            and _is_leaf(module)
            and torch.is_tensor(output)
        ):
            with self.aside():  # it has done nothing, which can be its fault
                self._tell(module, "", output, args, {}, can_replace=False)
        del self._calls[-1:]

    def operate(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Run an operation, and return its results or what the watcher gives in their place."""
        if not self.watcher.is_listening or getattr(func, "is_view", False):
            return func(*args, **kwargs)
        name, schema = str(getattr(func, "overloadpacket", func)), getattr(func, "_schema", None)
        is_writing = bool(schema and schema.is_mutable)
        with self.aside():
            kept = copied((args, kwargs)) if self.watcher.keeps_inputs and is_writing else None
            result = func(*args, **kwargs)
            given = {key_of(each) for each in tensors_in([*args, *kwargs.values()])}

            def told(output: Any) -> Any:
                if not torch.is_tensor(output) or _UNINITIALISED.search(name):
                    return output
                is_given = key_of(output) in given
                if is_given and not is_writing:
                    return output
                # Weights, buffers and the caller's arguments are never written to.
                is_free = not is_given or self.watcher.knows(key_of(output))
                other = self._tell(func, name, output, args, kwargs, can_replace=is_free, kept=kept)
                if other is None:
                    return output
                # Even a new tensor can be one that the model keeps, such as an unpacked weight.
                target = output if is_given else output.clone()
                target.copy_(
                    torch.tensor(other, dtype=torch.float32 if target.is_quantized else None)
                )
                self.watcher.rename(key_of(output), key_of(target))
                return target

            return trees.replaced(result, told)

    def _tell(
        self,
        func: Any,
        operation: str,
        output: Any,
        args: Any,
        kwargs: Any,
        *,
        can_replace: bool,
        kept: Any = None,
    ) -> Any:
        running = self._owner(self._calls[-1], args) if self._calls else None
        name, path = shown(running.path, _kind(running.module)) if running else (operation, "")
        is_leaf = running is not None and _is_leaf(running.module)

        def call() -> LayerCall:
            if running and running.args is not None and _takes_only(running.module, running.args):
                return LayerCall("torch", name, running.module, running.args)
            return LayerCall("torch", name, func, *(kept or copied((tuple(args), kwargs))))

        if running:
            running.has_told = True
        shown_operation = operation if running and not is_leaf else None
        return self.report(
            (name, path, shown_operation),
            operation,
            output,
            [*args, *kwargs.values()],
            call,
            can_replace,
        )

    def report(
        self,
        names: tuple[str, str, str | None],
        operation: str,
        output: Any,
        args: Sequence[Any],
        call: Callable[[], LayerCall],
        can_replace: bool,
    ) -> Any:
        """Tell the watcher of one tensor."""
        inputs, values = list(tensors_in(args)), floats_of(output)
        weights = [each for each in inputs if not self.watcher.knows(key_of(each))]
        rounding = rounding_of(operation, output, values, args, weights)
        keys = list(map(key_of, inputs))
        return self.watcher.tell(
            Computed(*names, values, rounding, key_of(output), keys, call, can_replace)
        )


def _kind(module: Any) -> str:
    return str(getattr(module, "original_name", None) or type(module).__name__)


def _takes_only(module: Any, args: tuple[Any, ...]) -> bool:
    """Whether a call cannot have had keywords, which the hooks are not shown."""
    code = getattr(module.forward, "__code__", None)
    is_torchs = type(module).__module__.startswith("torch.")
    return bool(args) and (is_torchs or code is None or code.co_argcount <= len(args) + 1)


class _Operations(WatchingMode):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._watch.operate(func, args, kwargs or {})
