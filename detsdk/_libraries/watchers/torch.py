"""PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import CodeType
from typing import Any

from detsdk._contracts.watching import Memory, OnStep, Recorder, Watcher
from detsdk._libraries.watchers import torch_memory
from detsdk._python.modules import loaded
from detsdk._python.objects import instance_dict

torch = loaded("torch")


def _is_inside_another_step() -> bool:
    """An optimizer that wraps another, such as ZeRO, takes one step and not two."""
    wrapper: Any = sys._getframe(2)
    frame = wrapper.f_back
    while frame is not None and frame.f_code is not wrapper.f_code:
        frame = frame.f_back
    return frame is not None


def _local_part(tensor: Any) -> Any:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


class Torch(Watcher):
    def watch_steps(self, on_step: OnStep) -> None:
        def after_step(optimizer: Any, *_: Any) -> None:
            if not _is_inside_another_step():
                weights = [each for group in optimizer.param_groups for each in group["params"]]
                on_step(list(map(_local_part, weights)))

        import_module("torch.optim.optimizer").register_optimizer_step_post_hook(after_step)
        self.keep_compiler_out([after_step.__code__])

    def memory_of(self, value: Any, *, may_recall: bool = False) -> Memory | None:
        is_dense = torch_memory.is_dense(value)
        return torch_memory.memory_of(value, may_recall=may_recall) if is_dense else None

    def weights_of(self, value: Any) -> Mapping[str, Any] | None:
        if not issubclass(type(value), torch.nn.Module):
            return None
        named = *value.named_parameters(), *value.named_buffers()
        return {
            name: _local_part(each) for name, each in named if not torch.nn.parameter.is_lazy(each)
        }

    def as_indexable(self, value: Any) -> Any:
        return torch_memory.as_indexable(value) if torch_memory.is_dense(value) else None

    def state_of_generator(self, value: Any) -> object | None:
        if not issubclass(type(value), torch._C.Generator):
            return None
        return torch_memory.memory_of(value.get_state(), may_recall=False).digest

    def global_generators(self) -> Mapping[str, Any]:
        return {"torch": torch.default_generator}

    def compiled_name(self, callee: Any) -> str | None:
        own = instance_dict(callee) or {}
        if "_torchdynamo_orig_callable" in own or type(callee).__name__ == "OptimizedModule":
            return "torch.compile"
        scripts = torch.jit.ScriptModule, torch.jit.ScriptFunction
        return "TorchScript" if issubclass(type(callee), scripts) else None

    def keep_compiler_out(self, entries: Iterable[CodeType]) -> None:
        dynamo = torch._C._dynamo.eval_frame
        for code in entries if hasattr(dynamo, "set_code_exec_strategy") else ():
            skip = dynamo._FrameAction.SKIP
            dynamo.set_code_exec_strategy(code, dynamo._FrameExecStrategy(skip, skip))

    @contextmanager
    def operations(self, recorder: Recorder) -> Iterator[None]:
        from detsdk._libraries.watchers.torch_operations import Operations

        self.keep_compiler_out([Operations.__torch_dispatch__.__code__])
        # A GPU's backward pass would run on a thread of autograd's, apart from its statement.
        with Operations(recorder), torch.autograd.set_multithreading_enabled(False):
            yield


WATCHER = Torch()
