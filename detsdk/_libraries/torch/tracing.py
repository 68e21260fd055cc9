"""Following PyTorch while a program is traced."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType
from typing import Any

from detsdk._contracts.tracing import Recorder, Tracing
from detsdk._libraries.torch import memory
from detsdk._python.modules import loaded
from detsdk._python.objects import instance_dict

torch = loaded("torch")


def set_compiler_action(entries: Iterable[CodeType], own: str, called: str) -> None:
    """Say what `torch.compile` does with these frames, and with those that they call."""
    dynamo = torch._C._dynamo.eval_frame
    for code in entries:
        if hasattr(dynamo, "set_code_exec_strategy"):
            actions = (getattr(dynamo._FrameAction, each) for each in (own, called))
            dynamo.set_code_exec_strategy(code, dynamo._FrameExecStrategy(*actions))
        elif own == "SKIP" and hasattr(dynamo, "skip_code"):  # before 2.7
            dynamo.skip_code(code)


class TorchTracing(Tracing):
    """What a trace sees of PyTorch."""

    gradient_methods = ("backward",)

    def may_read(self, value: Any, attribute: str) -> bool:
        # torch warns about the gradient of any other tensor.
        return attribute == "grad" and issubclass(type(value), torch.Tensor) and value.is_leaf

    def state_of_generator(self, value: Any) -> object | None:
        if not issubclass(type(value), torch._C.Generator):
            return None
        return memory.memory_of(value.get_state(), may_recall=False).digest

    def global_generators(self) -> Mapping[str, Any]:
        return {"torch": torch.default_generator}

    def compiled_name(self, callee: Any) -> str | None:
        own = instance_dict(callee) or {}
        if "_torchdynamo_orig_callable" in own or type(callee).__name__ == "OptimizedModule":
            return "torch.compile"
        scripts = torch.jit.ScriptModule, torch.jit.ScriptFunction
        return "TorchScript" if issubclass(type(callee), scripts) else None

    def keep_compiler_out(self, entries: Iterable[CodeType]) -> None:
        set_compiler_action(entries, "SKIP", "SKIP")

    @contextmanager
    def operations(self, recorder: Recorder) -> Iterator[None]:
        from detsdk._libraries.torch.operations import Operations

        self.keep_compiler_out([Operations.__torch_dispatch__.__code__])
        # A GPU's backward pass would run on a thread of autograd's, apart from its statement.
        with Operations(recorder), torch.autograd.set_multithreading_enabled(False):
            yield
