"""Running PyTorch's models in other ways."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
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
)
from detsdk._libraries.torch import backends
from detsdk._libraries.torch.arrays import widen
from detsdk._libraries.torch.backends import modules_among, tensors_among
from detsdk._libraries.torch.steps import training_layers
from detsdk._python import trees
from detsdk._python.modules import loaded
from detsdk._python.wrappers import after, patched
from detsdk.errors import UsageError

torch = loaded("torch")
_DRAWING = re.compile(r"(randn?(_like)?|normal|uniform|bernoulli|exponential|multinomial)_?")
_NARROWING = ("float", "half", "bfloat16")


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def autocast_dtypes() -> dict[str, Any]:
    """Return autocast's float type for each device on which it is on."""
    if not hasattr(torch, "autocast"):  # before 1.10
        return {}
    if not hasattr(torch, "get_autocast_dtype"):  # before 2.4
        on = {"cpu": torch.is_autocast_cpu_enabled(), "cuda": torch.is_autocast_enabled()}
        dtypes = {"cpu": torch.get_autocast_cpu_dtype(), "cuda": torch.get_autocast_gpu_dtype()}
        return {device: dtypes[device] for device in on if on[device]}
    devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return {device: torch.get_autocast_dtype(device) for device in devices}


def _all_in_float64() -> Any:
    """A mode that also undoes the model's own casts, such as `logits.float()`."""

    class InFloat64(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            name = getattr(func, "__name__", "")
            if _DRAWING.fullmatch(name):
                raise CheckSkippedError("It draws random numbers, which are others in float64.")
            if name in _NARROWING:
                return args[0].double()
            if name not in ("view", "__get__", "__set__"):  # these are about the bits as they are
                args, kwargs = trees.replaced((args, kwargs), widen)
            return func(*args, **(kwargs or {}))

    return InFloat64()


class _Exported:
    def __init__(self, path: Path) -> None:
        self._path, self.program = path, torch.export.load(path)
        self.module = self.program.module()
        placeholders = {node.name: node for node in self.program.graph.nodes}
        names = self.program.graph_signature.user_inputs
        # A constant stands there as itself.
        self.inputs = [
            (name, placeholders[name].meta["val"]) if name in placeholders else (None, name)
            for name in names
        ]

    def __call__(self, *arrays: Any) -> Any:
        given = iter(arrays)
        flat = [self._tensor(next(given), like) if name else like for name, like in self.inputs]
        args, kwargs = torch.utils._pytree.tree_unflatten(flat, self.program.call_spec.in_spec)
        with torch.no_grad():
            return self.module(*args, **kwargs)

    def _tensor(self, array: Any, like: Any) -> Any:
        tensor = torch.as_tensor(array, device=like.device)
        return tensor.to(like.dtype) if like.dtype == torch.bfloat16 else tensor

    def specs(self) -> list[InputSpec]:
        def spec(name: str, like: Any) -> InputSpec:
            shape = tuple(size if isinstance(size, int) else None for size in like.shape)
            return InputSpec(name, shape, _name(like.dtype).replace("bfloat16", "float32"))

        return [spec(name, like) for name, like in self.inputs if name]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Exported, (self._path,)


def _parameters(module: Any) -> inspect.Signature | None:
    forward = getattr(module, "_orig_mod", module).forward  # of what torch.compile has wrapped
    if schema := getattr(forward, "schema", None):  # TorchScript
        kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        parameters = [
            inspect.Parameter(
                each.name, kind, default=None if each.has_default_value() else required
            )
            for each in schema.arguments[1:]
        ]
        return inspect.Signature(parameters)
    signature = inspect.signature(forward)
    if spec := getattr(module, "_in_spec", None):  # an export takes each as it was given then
        count = len(torch.utils._pytree.tree_unflatten([0] * spec.num_leaves, spec)[0])
        kinds = [
            each.replace(kind=each.POSITIONAL_ONLY if number < count else each.KEYWORD_ONLY)
            for number, each in enumerate(signature.parameters.values())
        ]
        return inspect.Signature(kinds)
    return signature


class TorchModel(Model):
    """The models of PyTorch."""

    def as_function(self, value: Any) -> Function | None:
        is_program = type(value).__name__ == "ExportedProgram" and hasattr(value, "graph_signature")
        return value.module() if is_program else None

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        model = _Exported(path)
        return LoadedModel(model, model.specs())

    def signature(self, fn: Function) -> Signature | None:
        if type(fn) is _Exported:
            return Signature(fn.specs())
        if not issubclass(type(fn), torch.nn.Module):
            return None
        try:
            return Signature(parameters=_parameters(fn))
        except (AttributeError, TypeError, ValueError):  # a graph's names need not be Python's
            return Signature()

    def as_input(self, model: Any, array: Any, dtype: str) -> Any:
        if array.dtype.hasobject:
            return array
        held = () if model is None else itertools.chain(model.parameters(), model.buffers())
        device = next((each.device for each in held if not each.is_meta), None)
        return torch.from_numpy(array).to(device, getattr(torch, dtype))

    def from_numpy(self, model: Any, array: Any) -> Any:
        if not isinstance(model, torch.nn.Module):
            return None
        device = next((each.device for each in model.parameters()), None)
        return torch.as_tensor(array, device=device)

    def layers_among(self, objects: Sequence[Any]) -> Iterable[Any]:
        return (layer for model in modules_among(objects) for layer in model.modules())

    def watching_precisions(self, precisions: set[str]) -> AbstractContextManager[object]:
        if not hasattr(torch, "autocast"):
            return nullcontext()
        noting = after(lambda _: precisions.update(map(_name, autocast_dtypes().values())))
        return patched(torch.autocast, "__enter__", noting)

    def without_shortcuts(self, work: Work, fn: Function) -> Function:
        layers = self.layers_among(work.objects)
        has_shortcut = any(isinstance(each, torch.nn.TransformerEncoder) for each in layers)
        return backends.with_flags(fn, backends.NO_SHORTCUTS) if has_shortcut else fn

    @contextmanager
    def inferring(self, objects: Sequence[Any]) -> Iterator[Hashable]:
        models = modules_among(objects)
        for model in models:
            if layer := next(iter(training_layers(model).values()), None):
                raise UsageError(
                    f"{layer} is in training mode. Call model.eval() first.", code="training-mode"
                )
        weights = [next(model.parameters(), None) for model in models]
        kinds = tuple((each.dtype, each.device) for each in weights if each is not None)
        with torch.no_grad():
            yield torch.get_num_threads(), kinds, str(autocast_dtypes())

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        weights = [each for module in modules_among(objects) for each in module.parameters()]
        dtypes = {*(each.dtype for each in weights), *autocast_dtypes().values()}
        yield from map(_name, dtypes)
        if any(each.is_cuda for each in tensors_among(objects)) and backends.may_use_tf32():
            yield "tf32"

    def in_float64(self, work: Work, fn: Function) -> Function:
        def run(*args: Any, **kwargs: Any) -> Any:
            if not hasattr(torch.overrides, "TorchFunctionMode"):
                raise CheckSkippedError("This torch is too old to be run in float64.")
            with ExitStack() as stack:
                stack.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float64)
                stack.enter_context(backends.converted(work.objects, widen))
                stack.enter_context(backends.uncompiled())
                stack.enter_context(_all_in_float64())
                return fn(*args, **kwargs)

        return run

    def backends(self, work: Work) -> Iterable[BackendPair]:
        return backends.pairs(work)
