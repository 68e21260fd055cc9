"""Finding the batch: the tensors that enter the calls through which `backward` later passes.

A call's inputs are digested as it begins, and kept by a hook on its outputs' autograd nodes. So an
evaluation or a metric never counts, and what is kept of it goes with its graph.
"""

from __future__ import annotations

import inspect
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from detsdk._contracts.steps import Digests, StepListener
from detsdk._libraries.torch.model import autocast_dtypes
from detsdk._libraries.torch.readings import Reading, unobserved
from detsdk._libraries.torch.trained_models import unwrapped
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.objects import instance_dict
from detsdk._python.walker import Form, Node, children, traverse

torch = loaded("torch")
_MOST_VALUES, _MOST_IN_A_RESULT, _MOST_FROZEN_CALLS = 100_000, 1000, 4
_SCALARS = (type(None), bool, int, float, str)
#: A loss function's options, which its module holds as buffers.
_LOSS_OPTIONS = ("weight", "pos_weight")
Named = list[tuple[str, Any]]


class Call(NamedTuple):
    """What went into one outermost call."""

    names: Sequence[str]
    reading: Reading
    #: Of the arrays that are not torch's.
    others: Digests | None
    module: weakref.ref[Any] | None
    is_of_model: bool = False


class _FrozenCall(NamedTuple):
    """A call without a graph, whose inputs are the batch if training goes on from its output."""

    size: int
    #: With their versions. They are digested only then, since most such calls evaluate.
    inputs: list[tuple[str, Any, int]]
    modules: list[weakref.ref[Any]]


class _Thread(thread_basics.local):
    is_inside = False
    #: The outermost call that is running, if it was digested.
    running: Sequence[Call] = ()
    #: During `backward`, takes the calls that it passes through.
    reached: list[list[Call]] | None = None

    def __init__(self) -> None:
        self.frozen: weakref.WeakKeyDictionary[Any, _FrozenCall] = weakref.WeakKeyDictionary()


def _contents(value: Any, is_result: bool) -> Any:
    """What a value holds. A batch of a class of its own is known by its name or its methods."""
    kind = type(value)
    if (inside := children(value, runs_code=True)) or callable(value):
        return inside
    is_batch = hasattr(kind, "to") or hasattr(kind, "pin_memory") or "Batch" in kind.__name__
    is_open = is_batch or (is_result and kind is not ModuleType)
    return children(instance_dict(value) or {}) if is_open else None


def _leaves(named: Named, *, is_result: bool = False) -> tuple[Named, Named]:
    """The tensors in some values, and the other things that could be arrays.

    A result may be any object, such as a distribution.
    """
    tensors, others, seen = list[Any](), list[Any](), dict[int, Any]()

    def visit(name: str, value: Any) -> Iterator[Node] | None:
        if isinstance(value, torch.Tensor):
            tensors.append((name, value))
        elif type(value) in _SCALARS or id(value) in seen:
            pass
        elif hasattr(type(value), "__array_interface__") or _is_plain_list(value):
            others.append((name, value))
        elif (inside := _contents(value, is_result)) and inside.form is not Form.SET:
            seen[id(value)] = value
            form = "{}[{}]" if inside.form is Form.SEQUENCE else "{}.{}"
            return zip((form.format(name, key) for key in inside.keys), inside.values)
        return None

    if all(type(value) is torch.Tensor for _, value in named):
        return named, []
    limit = _MOST_IN_A_RESULT if is_result else _MOST_VALUES
    traverse(named, visit, nearest_first=is_result, limit=limit)
    return tensors, others


def _is_plain_list(value: Any) -> bool:
    return type(value) is list and bool(value) and {*map(type, value)} <= {int, float, str}


def _arguments(callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Named:
    """Each argument with the name of its parameter."""
    function = unwrapped(callee).forward if isinstance(callee, torch.nn.Module) else callee
    code = getattr(inner := inspect.unwrap(function), "__code__", None)
    is_bound = inspect.ismethod(function) or inspect.ismethod(inner)
    names = code.co_varnames[is_bound : code.co_argcount] if code else ()
    spare = (f"input[{number}]" for number in range(len(names), len(args)))
    named = [*zip(itertools.chain(names, spare), args), *kwargs.items()]
    if getattr(callee, "__module__", None) == "torch.nn.functional":
        return [each for each in named if each[0] not in _LOSS_OPTIONS]
    return named


def _has_state(module: Any) -> bool:
    """Whether it is a model or a part of one, and not a loss or a transform of the data."""
    if isinstance(module, torch.nn.modules.loss._Loss):
        return False
    layers = module.modules() if len(module._modules) else (module,)
    return any(len(each._parameters) or len(each._buffers) for each in layers)


def _has_activation(values: Sequence[Any]) -> bool:
    return any(each.requires_grad for _, each in _leaves([("", value) for value in values])[0])


def _storage_of(tensor: Any) -> Any:
    is_plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    return tensor.untyped_storage() if is_plain else None


def _version_of(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def is_real() -> bool:
    """Whether tensors hold values now, unlike in a transform, a capture or a recomputation."""
    is_fake = torch._C._len_torch_dispatch_stack() and torch._guards.detect_fake_mode()
    is_traced = torch._C._get_tracing_state() or torch._C._are_functorch_transforms_active()
    return not (is_fake or is_traced or torch._C._current_graph_task_id() != -1 or is_capturing())


def is_capturing() -> bool:
    """Whether a CUDA graph is being recorded, so that nothing may wait for the device."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class Batches:
    """Follows the outermost calls of modules, loss functions and compiled functions."""

    def __init__(self, listener: StepListener, is_weight: Callable[[Any], bool]) -> None:
        self._listener, self._is_weight = listener, is_weight
        self.thread = _Thread()
        #: The types of autocast that training has used. None once nobody wants to know.
        self.autocast: set[str] | None = set()

    def call(
        self, callee: Any, run: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Return `run(*args, **kwargs)`, which is an outermost call of `callee`."""
        thread = self.thread
        calls, frozen = self.before(callee, args, kwargs)
        is_module = isinstance(callee, torch.nn.Module)
        # A compiled function that gets no batch may hold the whole loop.
        thread.is_inside, thread.running = is_module or bool(calls), calls
        try:
            output = run(*args, **kwargs)
        finally:
            thread.is_inside, thread.running = False, ()
        if calls or frozen:
            self.after(output, calls, frozen)
        return output

    def before(
        self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Call], _FrozenCall | None]:
        """What is to be kept of a call if its output has a graph, and what if it has none."""
        with self._listener.guarded("the batch"):
            has_graph = torch.is_grad_enabled()
            is_module = isinstance(callee, torch.nn.Module)
            is_model = is_module and _has_state(callee)
            if not (is_model or has_graph) or not is_real():
                return [], None
            if is_module and not is_model and not _has_activation([*args, *kwargs.values()]):
                return [], None
            if self.autocast is not None and has_graph:
                self.autocast.update(map(str, autocast_dtypes().values()))
            tensors, others = _leaves(_arguments(callee, args, kwargs))
            with unobserved():
                own = self._sources(tensors, [weakref.ref(callee)] if is_module else [])
                calls = self._digested(own, others, is_model) if has_graph else []
            return calls, own if is_model else None
        return [], None

    def _sources(self, tensors: Named, modules: list[weakref.ref[Any]]) -> _FrozenCall:
        """Leave out activations and weights, and go back through the frozen parts of the model."""
        inputs, frozen = [], self.thread.frozen
        for name, tensor in tensors:
            storage = _storage_of(tensor) if frozen else None
            source = None if storage is None else frozen.get(storage)
            if (
                source
                and source.size == tensor.numel()
                and all(_version_of(each) == version for _, each, version in source.inputs)
            ):
                inputs += source.inputs
                modules += source.modules
            elif tensor.grad_fn is None and not self._is_weight(tensor):
                inputs.append((name, tensor, _version_of(tensor)))
        unique = {(each[0], id(each[1])): each for each in inputs}
        return _FrozenCall(0, list(unique.values()), list(dict.fromkeys(modules)))

    def _digested(self, sources: _FrozenCall, others: Named, is_model: bool) -> list[Call]:
        names, tensors = [e[0] for e in sources.inputs], [e[1] for e in sources.inputs]
        digests = self._listener.digests_of(dict(others), only_arrays=True) if others else None
        calls = [Call(names, Reading(tensors), digests, None, is_model)] if names or others else []
        return calls + [Call((), Reading(), None, each) for each in sources.modules]

    def after(self, output: Any, calls: list[Call], frozen: _FrozenCall | None) -> None:
        """Tie a call's inputs to its output."""
        with self._listener.guarded("the batch"), unobserved():
            tensors = [each for _, each in _leaves([("", output)], is_result=bool(calls))[0]]
            # Writing to a view takes its node out of the graph, and leaves its base's in.
            bases = (each._base for each in tensors if each._base is not None)
            nodes = {each.grad_fn for each in (*tensors, *bases)} - {None}
            # The hook can run on a thread of autograd's.
            callers = vars(self.thread)

            def reach(_: object) -> None:
                if (reached := callers.get("reached")) is not None:
                    reached.append(calls)

            for node in nodes:
                node.register_prehook(reach)
            if frozen and not nodes:
                self._remember(tensors, frozen)

    def _remember(self, outputs: Sequence[Any], call: _FrozenCall) -> None:
        known = self.thread.frozen
        inputs = {id(_storage_of(each)) for _, each, _ in call.inputs}
        for output in reversed(outputs):
            if (storage := _storage_of(output)) is not None and id(storage) not in inputs:
                known[storage] = call._replace(size=output.numel())
        for storage in list(known)[:-_MOST_FROZEN_CALLS]:
            del known[storage]
