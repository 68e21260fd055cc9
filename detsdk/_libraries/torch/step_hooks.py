"""The places in torch at which training is seen, none of which `torch.compile` can tell of.

Each wrapper is a plain function that only calls the original while the compiler traces it. As a
frame of its own it is skipped, so the compiler goes on to what it would have compiled anyway.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from types import FunctionType, SimpleNamespace
from typing import Any

from detsdk._contracts.steps import StepListener
from detsdk._libraries.torch.batches import Batches, is_real
from detsdk._libraries.torch.readings import Number, unobserved
from detsdk._libraries.torch.tracing import set_compiler_action
from detsdk._libraries.torch.training import Training
from detsdk._python.code_patches import CodePatch, forwarding
from detsdk._python.modules import is_loaded, loaded
from detsdk._python.objects import instances_of
from detsdk._python.patches import Change, ImportHook, Patch, Reversible
from detsdk._python.wrappers import Function

torch = loaded("torch")
_optimizers = import_module("torch.optim.optimizer")
_is_compiling = (
    getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
    or torch._utils.is_compiling
)
_COMPILER = "torch._dynamo.eval_frame"
_LOSSES = ("cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div")
#: `training` is None until there is an optimizer, so a program that has none pays nothing.
#: `compiled_steps` takes the optimizers whose whole step a graph has run, by their id().
_now = SimpleNamespace(hooks=None, training=None, compiled_steps={})


def _skip(functions: Iterable[Any], called: str = "DEFAULT") -> None:
    set_compiler_action([each.__code__ for each in functions], "SKIP", called)


def _calling_modules(original: Function) -> Function:
    @functools.wraps(original)
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:  # noqa: N807
        if _is_compiling() or (training := _now.training) is None:
            return original(self, *args, **kwargs)
        if training.batches.thread.is_inside:
            return original(self, *args, **kwargs)
        return training.batches.call(self, original.__get__(self), args, kwargs)

    return __call__


def _calling(original: Function) -> Function:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or (training := _now.training) is None:
            return original(*args, **kwargs)
        if training.batches.thread.is_inside:
            return original(*args, **kwargs)
        return training.batches.call(original, original, args, kwargs)

    return call


def _compiling(original: Function) -> Function:
    @functools.wraps(original)
    def compile_function(*args: Any, **kwargs: Any) -> Any:
        compiled = original(*args, **kwargs)
        if type(compiled) is not FunctionType or "_torchdynamo_orig_callable" not in vars(compiled):
            return compiled

        @functools.wraps(compiled)
        def run(*args: Any, **kwargs: Any) -> Any:
            result = compiled(*args, **kwargs)
            if not _is_compiling() and _now.compiled_steps:
                _report_compiled_steps()
            return result

        _skip([run])
        wrapper = _calling(run)
        # Even `__wrapped__` is the compiled function's, since Lightning follows it only once.
        vars(wrapper).update(vars(compiled), _torchdynamo_wrapper_id=id(wrapper))
        return wrapper

    return compile_function


def _report_compiled_steps() -> None:
    """Catch up on steps inside which no hook could run, as with `fullgraph=True`."""
    optimizers = list(_now.compiled_steps.values())
    _now.compiled_steps.clear()
    for optimizer in optimizers if (training := _now.training) else ():
        training.begin_update(optimizer, is_over=True)
        training.end_update(optimizer)


def _running_backward(original: Function) -> Function:
    @functools.wraps(original)
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or (training := _now.training) is None:
            return original(tensors, *args, **kwargs)
        if not is_real():
            return original(tensors, *args, **kwargs)
        if _now.compiled_steps:
            _report_compiled_steps()
        begun = training.begin_backward(
            tensors if isinstance(tensors, (tuple, list)) else [tensors]
        )
        try:
            result = original(tensors, *args, **kwargs)
        except BaseException:
            training.end_backward(None)
            raise
        training.end_backward(begun, is_kept=kwargs.get("accumulate_grad", True))
        return result

    return backward


def _scaling(original: Function) -> Function:
    @functools.wraps(original)
    def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or (training := _now.training) is None or not self.is_enabled():
            return original(self, optimizer, *args, **kwargs)
        count = _begin_scaled_step(training, self)
        try:
            result = original(self, optimizer, *args, **kwargs)
            # A skipped step has used a batch, and a fused optimizer takes it like any other.
            if training.thread.steps == count and not _now.compiled_steps:
                training.begin_update(optimizer)
                training.end_update(optimizer)
        finally:
            training.thread.scale = None
        return result

    return step


def _begin_scaled_step(training: Training, scaler: Any) -> int:
    with training.listener.guarded("the scale of the loss"), unobserved():
        if (scale := scaler._get_scale_async()) is not None:
            training.thread.scale = Number(scale)
    return training.thread.steps


def _is_inside_another_step() -> bool:
    """Whether another optimizer, such as ZeRO, has called this one: that is one step, not two."""
    wrapper: Any = sys._getframe(2)
    frame = wrapper.f_back
    while frame is not None and frame.f_code is not wrapper.f_code:
        frame = frame.f_back
    return frame is not None


def _with_gradients_read(closure: Callable[[], Any], training: Training) -> Callable[[], Any]:
    @functools.wraps(closure)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        loss = closure(*args, **kwargs)
        if not _is_compiling():
            training.read_gradients()
        return loss

    _skip([evaluate])
    return evaluate


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> Any:
    if _is_compiling() or (hooks := _now.hooks) is None or _is_inside_another_step():
        return None
    hooks.add(optimizer)
    training = hooks.training
    training.begin_update(optimizer)
    if callable(closure := kwargs.get("closure")):
        return args, {**kwargs, "closure": _with_gradients_read(closure, training)}
    if len(args) > 1 and callable(args[1]):
        return (args[0], _with_gradients_read(args[1], training), *args[2:]), kwargs
    return training.read_gradients()


def _after_step(optimizer: Any, *_: Any) -> None:
    if _is_compiling():
        _now.compiled_steps[id(optimizer)] = optimizer
    elif (hooks := _now.hooks) is not None and not _is_inside_another_step():
        hooks.training.end_update(optimizer)


def _adding(original: Function) -> Function:
    @functools.wraps(original)
    def prepare(optimizer: Any) -> None:
        original(optimizer)
        if not _is_compiling() and _now.hooks is not None:
            _now.hooks.add(optimizer)

    return prepare


def _patch_losses() -> Iterator[Change]:
    for name, function in list(vars(torch.nn.functional).items()):
        is_loss = name in _LOSSES or (name.endswith("_loss") and not name.startswith("_"))
        if is_loss and type(function := inspect.unwrap(function)) is FunctionType:
            yield (patch := CodePatch(function, _calling))
            vars(function)["__prepare_scriptable__"] = lambda patch=patch: patch.original


class Hooks:
    """Installs the hooks: most of them only once the program has an optimizer."""

    def __init__(self, listener: StepListener) -> None:
        self.training = Training(listener)
        self._late: list[Change] = []

    def install(self) -> Iterator[Change]:
        """Make the changes, each of which can be undone even if the next fails."""
        _now.hooks = self
        yield Reversible(self._undo)
        yield Reversible(_optimizers.register_optimizer_step_pre_hook(_before_step).remove)
        yield Reversible(_optimizers.register_optimizer_step_post_hook(_after_step).remove)
        yield _keep_compiler_out()
        # Both a new optimizer and an unpickled one call it.
        yield Patch(_optimizers.Optimizer, "_patch_step_function", _adding)
        imports = ImportHook(self._following_the_compiler)
        imports.watch([_COMPILER])
        yield Reversible(lambda: imports.watch(()))
        if is_loaded(_COMPILER):  # as it is once there has been an optimizer
            self._follow_compiler()
            for optimizer in instances_of(_optimizers.Optimizer):
                self.add(optimizer)

    @contextlib.contextmanager
    def _following_the_compiler(self, _: str) -> Iterator[None]:
        yield
        self._follow_compiler()

    def _follow_compiler(self) -> None:
        """Beneath `torch.compile`, which Lightning goes around."""
        with self.training.listener.guarded("the batch of a compiled function"):
            self._late.append(Patch(loaded(_COMPILER)._TorchDynamoContext, "__call__", _compiling))

    def add(self, optimizer: Any) -> None:
        """Hear of an optimizer, and from the first on follow the calls."""
        training = self.training
        with training.listener.guarded("the batch and the loss"):
            training.add(optimizer)
            if _now.training is None:
                _now.training = training
                # Unlike the public function, this one has no aliases and no overrides.
                name = "_engine_run_backward"
                name = name if hasattr(torch.autograd, name) else "backward"
                scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
                self._late.append(Patch(torch.nn.Module, "__call__", _calling_modules))
                self._late.append(Patch(torch.autograd, name, _running_backward))
                self._late.append(Patch(scaler, "step", _scaling))
                self._late.extend(_patch_losses())

    def _undo(self) -> None:
        _now.hooks = _now.training = None
        _now.compiled_steps.clear()
        while self._late:
            self._late.pop().undo()


def _keep_compiler_out() -> Change:
    """Have the compiler skip detsdk's frames, but not what the wrappers among them call."""
    _skip([Batches.before, Batches.after, Hooks.add, is_real, _before_step, _after_step], "SKIP")
    _skip([Training.begin_backward, Training.end_backward, _begin_scaled_step], "SKIP")
    _skip([Training.begin_update, Training.read_gradients, Training.end_update], "SKIP")
    wraps = _calling_modules, _calling, _running_backward, _scaling, _adding, _compiling
    _skip([forwarding, Batches.call, _report_compiled_steps, *(wrap(print) for wrap in wraps)])
    # It runs the hooks. Compiled, it would be broken up at the step that it calls.
    _skip([step := _optimizers.Optimizer.profile_hook_step(print)])
    return Reversible(lambda: set_compiler_action([step.__code__], "DEFAULT", "DEFAULT"))
