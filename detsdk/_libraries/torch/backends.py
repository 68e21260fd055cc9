"""torch's accelerated paths, each against the native one."""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import import_module
from typing import Any

from detsdk._contracts.model import BackendPair, CheckSkippedError, Function, Work
from detsdk._python import trees
from detsdk._python.modules import is_loaded, loaded

torch = loaded("torch")
# The fast path of attention gives zeros at padded places, where every other path gives values.
NO_SHORTCUTS = {"mha": False}
_NATIVE = {**NO_SHORTCUTS, "mkldnn.enabled": False, "nnpack": False, "cudnn.enabled": False}
_CONVOLUTIONS = ("convolution", "_convolution")
_COMPOSITES = ("conv1d", "conv2d", "conv3d")
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def modules_among(objects: Sequence[Any]) -> list[Any]:
    """Return the modules among the objects that are not part of an earlier one."""
    found, inner = [], set[int]()
    for value in objects:
        if issubclass(type(value), torch.nn.Module) and id(value) not in inner:
            found.append(value)
            inner.update(map(id, value.modules()))
    return found


def tensors_among(objects: Sequence[Any]) -> list[Any]:
    owned = [each for m in modules_among(objects) for each in (*m.buffers(), *m.parameters())]
    loose = [each for each in objects if issubclass(type(each), torch.Tensor)]
    return list({id(each): each for each in (*owned, *loose)}.values())


def flag(name: str) -> bool | None:
    """Return the state of one of torch's switches, or None where it has no such switch."""
    if name == "nnpack":
        return getattr(torch._C, "_get_nnpack_enabled", lambda: None)()
    if name == "mha":
        return torch.backends.mha.get_fastpath_enabled() if hasattr(torch.backends, "mha") else None
    backend, attribute = name.split(".")
    return getattr(getattr(torch.backends, backend), attribute, None)


def set_flag(name: str, value: bool | None) -> None:
    if flag(name) in (None, value):
        return
    if name == "nnpack":
        torch.backends.nnpack.set_flags(value)
    elif name == "mha":
        torch.backends.mha.set_fastpath_enabled(value)
    else:
        backend, attribute = name.split(".")
        setattr(getattr(torch.backends, backend), attribute, value)


def may_use_tf32() -> bool:
    try:
        return bool(torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
    except RuntimeError:  # the program has used the newer settings, which only turn it on
        return True


def uncompiled() -> AbstractContextManager[Any]:
    if is_loaded("torch._dynamo") and hasattr(getattr(torch, "compiler", None), "set_stance"):
        stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
        return stance
    return nullcontext()


@contextmanager
def converted(objects: Sequence[Any], convert: Callable[[Any], Any]) -> Iterator[None]:
    """Give the models converted copies of their tensors. The originals are not written to."""
    tensors = [each for each in tensors_among(objects) if each.is_leaf and not each.is_quantized]
    kept = [(each, each.data, each.grad) for each in tensors]
    try:
        for tensor, data, _ in kept:
            with torch.inference_mode(tensor.is_inference()):
                if (new := convert(data)) is not data:
                    tensor.grad, tensor.data = None, new
        yield
    finally:
        for tensor, data, grad in kept:
            if (tensor.dtype, tensor.device) != (data.dtype, data.device):
                tensor.grad, tensor.data = None, data
                tensor.grad = grad


def with_flags(
    fn: Function,
    flags: Mapping[str, bool],
    mode: Callable[[], Any] = nullcontext,
    *,
    compiles: bool = False,
) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for name, value in flags.items():
                stack.callback(set_flag, name, flag(name))
                set_flag(name, value)
            stack.enter_context(nullcontext() if compiles else uncompiled())
            stack.enter_context(mode())
            return fn(*args, **kwargs)

    return run


class _Forcing:
    """Sends convolutions to one kernel, since torch's own choice follows the batch size."""

    def __init__(self, convolve: Callable[..., Any]) -> None:
        self._convolve = convolve
        self.has_run = False

    def mode(self) -> Any:
        try:
            base = import_module("torch.utils._python_dispatch").TorchDispatchMode
        except (ImportError, AttributeError):
            raise CheckSkippedError("This torch cannot be made to use that kernel.") from None
        forcing = self

        class Mode(base):  # type: ignore[misc,valid-type]
            def __torch_dispatch__(
                self, func: Any, _: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                name = func.__name__.partition(".")[0]
                if name in _COMPOSITES:  # as they arrive in inference mode
                    with self:
                        return func.decompose(*args, **(kwargs or {}))
                if name in _CONVOLUTIONS and (result := forcing.tried(*args[:9])) is not None:
                    return result
                return func(*args, **(kwargs or {}))

        return Mode()

    def tried(self, x: Any, weight: Any, bias: Any, *options: Any) -> Any:
        stride, padding, dilation, is_transposed, _, groups = options
        if is_transposed or x.device.type != "cpu" or x.dtype == torch.float64 or not x.numel():
            return None
        sizes = [
            list(each) * (x.dim() - 2) if len(each) == 1 else list(each)
            for each in (padding, stride, dilation)
        ]
        if is_row := x.dim() == 3:
            x, weight = x.unsqueeze(2), weight.unsqueeze(2)
            sizes = [[neutral, *each] for neutral, each in zip((0, 1, 1), sizes)]
        try:
            result = self._convolve(x, weight, bias, *sizes, groups)
        except RuntimeError:  # the kernel refuses this layer, as it would in torch's own choice
            return None
        self.has_run |= result is not None
        return result.squeeze(2) if is_row and result is not None else result


def _nnpack(
    x: Any, weight: Any, bias: Any, padding: Any, stride: Any, dilation: Any, groups: int
) -> Any:
    if x.dtype != torch.float32 or x.dim() != 4 or set(dilation) != {1}:
        return None
    biases = [None] * groups if bias is None else bias.chunk(groups)
    inputs = (each.contiguous() for each in x.chunk(groups, 1))
    parts = zip(inputs, (each.contiguous() for each in weight.chunk(groups)), biases)
    return torch.cat([torch._nnpack_spatial_convolution(*p, padding, stride) for p in parts], 1)


def is_compiled(value: Any) -> bool:
    own = getattr(value, "__dict__", None) if callable(value) else None
    marks = "_torchdynamo_orig_callable", "dynamo_ctx", "_compiled_call_impl"
    return isinstance(own, dict) and any(own.get(mark) is not None for mark in marks)


class _Compiling:
    def __init__(self, fn: Function) -> None:
        self._fn = fn
        self.has_run = False

    def _inductor(self, graph: Any, inputs: Any) -> Function:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs)

        def run(*args: Any) -> Any:
            self.has_run = True
            return compiled(*args)

        return run

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(torch, "compile"):
            raise CheckSkippedError("This torch has no compiler.")
        fn = self._fn

        def call(*args: Any, **kwargs: Any) -> Any:
            return fn(*args, **kwargs)

        # torch compiles one code object only a few times, and then runs it eagerly.
        own = types.FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
        unset = [name for name in _CACHE_VARIABLES if name not in os.environ]
        try:
            return torch.compile(own, backend=self._inductor)(*args, **kwargs)
        finally:
            for name in unset:
                os.environ.pop(name, None)


def _on_cpu(work: Work, fn: Function) -> Function:
    def to_cpu(value: Any) -> Any:
        return value.cpu() if torch.is_tensor(value) and value.is_cuda else value

    def run(*args: Any, **kwargs: Any) -> Any:
        with converted(work.objects, to_cpu):
            args, kwargs = trees.replaced((args, kwargs), to_cpu)
            return fn(*args, **kwargs)

    return run


def _profiled(fn: Function, seen: set[str]) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        with torch.autograd.profiler.profile() as profile:
            result = fn(*args, **kwargs)
        seen.update(event.name for event in profile.function_events)
        return result

    return run


def pairs(work: Work) -> Iterator[BackendPair]:
    fn = work.fn
    native = with_flags(fn, _NATIVE)
    if any(each.is_cuda for each in tensors_among(work.objects)):
        seen: set[str] = set()
        cudnn = _profiled(with_flags(fn, {**NO_SHORTCUTS, "cudnn.enabled": True}), seen)
        on_cpu = _on_cpu(work, native)
        yield BackendPair(("cuDNN", "CPU"), cudnn, on_cpu, lambda: "cudnn" in " ".join(seen))
        yield BackendPair(("CUDA", "CPU"), native, on_cpu, lambda: True)
    else:
        # Under a mode too, so that other bits can come only from the kernel.
        native = with_flags(fn, _NATIVE, _Forcing(lambda *_: None).mode)
        has_onednn = torch.backends.mkldnn.is_available()
        kernels = [
            ("oneDNN", "mkldnn.enabled", has_onednn, torch.mkldnn_convolution),
            ("NNPACK", "nnpack", getattr(torch, "_nnpack_available", bool)(), _nnpack),
        ]
        for name, switch, is_present, convolve in kernels:
            if is_present:
                forcing = _Forcing(convolve)
                fast = with_flags(fn, {**_NATIVE, switch: True}, forcing.mode)
                has_run = functools.partial(getattr, forcing, "has_run")
                yield BackendPair((name, "native"), fast, native, has_run)
    names, eager = ("torch.compile", "eager"), with_flags(fn, NO_SHORTCUTS)
    if any(map(is_compiled, work.objects)):  # with the user's own options
        yield BackendPair(names, with_flags(fn, NO_SHORTCUTS, compiles=True), eager)
    else:
        compiling = _Compiling(fn)
        fast = with_flags(compiling, NO_SHORTCUTS, compiles=True)
        yield BackendPair(names, fast, eager, lambda: compiling.has_run)
