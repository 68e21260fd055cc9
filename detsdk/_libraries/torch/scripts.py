"""PyTorch's work as a list of its public calls, and the ways to run those in a script."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from detsdk._contracts.call_graph import Arguments, CallRecorder
from detsdk._contracts.model import CheckSkippedError
from detsdk._contracts.scripts import (
    AS_IT_IS,
    PICKLED,
    THREAD_COUNTS,
    Graph,
    Scripts,
    Source,
    Way,
)
from detsdk._libraries.torch import backends
from detsdk._libraries.torch.model import autocast_dtypes
from detsdk._python import trees
from detsdk._python.modules import loaded

torch = loaded("torch")
_IMPORTS = ("import torch",)
_IN_PLACE = re.compile(r".*[^_]_|__(setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor))__")
_MAKING = ("tensor", "as_tensor", "asarray")
_READING = ("numpy", "tolist", "item", "__array__", "__float__")
_BODY = """\
torch.set_num_threads({threads})
{before}tensors = {{name: torch.tensor(array{device}) for name, array in arrays.items()}}
{call}
outputs = [torch.as_tensor(y).detach().cpu() for y in outputs]
return [(y.float() if y.dtype == torch.bfloat16 else y).numpy() for y in outputs]"""
_CALL = "outputs = model(**tensors)"
_NATIVE = (
    "torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)",
    "torch.backends.nnpack.flags(enabled=False)",
    "torch.backends.cudnn.flags(enabled=False)",
)
_FORCING = """
class Kernel(torch.utils._python_dispatch.TorchDispatchMode):  # torch would choose by size
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.convolution.default and args[0].dim() > 3 and not args[6]:
            x, w, bias, stride, padding, dilation, _, _, groups = args
            return {}
        return op(*args, **(kwargs or {{}}))

"""
_KERNELS = {
    "oneDNN": "torch.mkldnn_convolution(x, w, bias, padding, stride, dilation, groups)",
    "NNPACK": "torch._nnpack_spatial_convolution(x, w, bias, padding, stride) "
    "if groups == 1 and set(dilation) == {1} and torch._nnpack_available() else op(*args)",
}
_WIDENING = """
class InFloat64(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return wide(func(*wide(args), **wide(kwargs or {})))

def wide(values):
    double = lambda x: x.double() if x.is_floating_point() else x
    return torch.utils._pytree.tree_map_only(torch.Tensor, double, values)

"""


class _Recorder(CallRecorder):
    form, imports = "torch", _IMPORTS

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def to_numpy(self, array: Any) -> Any:
        dense = array.detach().cpu()
        return (dense.float() if self.foreign_type(array) else dense).numpy().copy()

    def foreign_type(self, array: Any) -> str | None:
        return str(array.dtype) if array.dtype in (torch.bfloat16, torch.float16) else None

    def constant(self, value: Any) -> str | None:
        if isinstance(value, torch.device):
            return ascii(str(value))
        is_named = isinstance(value, (torch.dtype, torch.layout, torch.memory_format))
        return str(value) if is_named else None

    def record(self, func: Any, args: Any, kwargs: Any) -> Any:
        is_operator = type(func).__module__ == "torch._ops"
        path = f"torch.ops.{func}" if is_operator else torch.overrides.resolve_name(func) or ""
        parts = (path or getattr(func, "__name__", "A call")).removesuffix(".__get__").split(".")
        kind = parts[3] if is_operator else parts[-1]
        is_in_place = _IN_PLACE.fullmatch(kind) or kwargs.get("inplace")
        written = trees.leaves(args[:1] if is_in_place else kwargs.get("out"), self.is_array)
        for each in written:
            self.name_of(each)  # which copies it, if it is new
        memory = {_address(each) for each in written}
        changed = [each for each in self.living() if _address(each) in memory] if memory else []
        result = func(*args, **kwargs)
        if kind in _READING:
            self.read_out.append(self.name_of(args[0]))
        is_data = kind in _MAKING and not any(map(self.is_array, args))  # a weight or an input
        if changed or (trees.leaves(result, self.is_array) and not is_data):
            text = _source(path, kind, arguments := Arguments(self), args, kwargs)
            casts = (f"torch.autocast({k!a}, {v})" for k, v in autocast_dtypes().items())
            self.add(kind, text, arguments, result, changed, ", ".join(casts))
        return result


def _source(path: str, kind: str, arguments: Arguments, args: Any, kwargs: Any) -> str:
    if not re.fullmatch(r"torch(\.\w+)+", path):
        arguments.obstacle = "it has no public name"
    if not (path.startswith("torch.Tensor.") and args):
        return f"{path}({arguments.listed(args, kwargs)})"
    member = f"{arguments.text(args[0])}.{kind}"
    return (
        member if path.endswith(".__get__") else f"{member}({arguments.listed(args[1:], kwargs)})"
    )


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


class TorchScripts(Scripts):
    """PyTorch in a script."""

    def graphs_of(self, call: Callable[[], Any], objects: Sequence[Any]) -> Iterable[Graph]:
        if not hasattr(torch.Tensor, "untyped_storage"):
            raise CheckSkippedError("The calls of torch can be recorded from its release 2.0 on.")
        recorder = _Recorder()

        class Recording(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
            def __torch_function__(
                self, func: Any, _: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                return recorder.record(func, args, kwargs or {})

        with backends.uncompiled(), Recording():
            result = call()
        return recorder.graphs(result)

    def ways(self, form: str, objects: Sequence[Any]) -> Iterator[Way]:
        if form not in ("torch", PICKLED):
            return
        is_on_gpu = any(each.is_cuda for each in backends.tensors_among(objects))
        own = [] if torch.is_grad_enabled() else ["torch.no_grad()"]
        if form == PICKLED:  # recorded calls carry their own
            own += [f"torch.autocast({k!a}, {v})" for k, v in autocast_dtypes().items()]
        can_uncompile = form == PICKLED and hasattr(torch.compiler, "set_stance")
        eager = ['torch.compiler.set_stance("force_eager")'] * can_uncompile

        def way(
            name: str,
            contexts: Sequence[str] = (),
            before: str = "",
            call: str = _CALL,
            threads: int = torch.get_num_threads(),
        ) -> Way:
            if managers := ", ".join([*own, *contexts]):
                call = f"with {managers}:\n{textwrap.indent(call, '    ')}"
            device = ', device="cuda"' * (is_on_gpu and name != "CPU")
            body = _BODY.format(threads=threads, before=before, device=device, call=call)
            title = "PyTorch" if name == AS_IT_IS else f"PyTorch, {name}"
            return Way(name, title, body, _IMPORTS, is_plain=name in ("eager", "native"))

        compiled = way("torch.compile", call="outputs = torch.compile(model)(**tensors)")
        yield from (way(AS_IT_IS), way("eager", eager))
        if form != PICKLED and any(map(backends.is_compiled, objects)):
            yield Way(AS_IT_IS, compiled.title, compiled.body, _IMPORTS)
        yield from [way("torch.compile")] * (form == PICKLED)  # with the user's own options
        yield compiled
        yield from (way(name, [*eager, *_NATIVE]) for name in ("native", "CPU", "CUDA"))
        yield from (way(name, eager) for name in ("oneDNN", "cuDNN"))
        for name, kernel in _KERNELS.items():
            yield way(name, [*eager, "Kernel()"], _FORCING.format(kernel))
        yield way("float64", [*eager, "InFloat64()"], _WIDENING, "outputs = model(**wide(tensors))")
        yield from (way(name, threads=count) for name, count in THREAD_COUNTS.items())

    def conversion(self, value: Any) -> Source | None:
        if not isinstance(value, torch.Tensor):
            return None
        options = ".to(torch.bfloat16)" * (value.dtype == torch.bfloat16)
        options += ".requires_grad_()" * value.requires_grad
        return Source("torch.as_tensor({})" + options, _IMPORTS)
