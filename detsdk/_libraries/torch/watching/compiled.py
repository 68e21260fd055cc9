"""Seeing into compiled code: each graph is compiled again, with all of its values as outputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from detsdk._contracts.layers import LayerCall
from detsdk._libraries.torch.watching.eager import Watch, copied, shown
from detsdk._python.modules import loaded
from detsdk._python.wrappers import around, patched

torch = loaded("torch")


@contextmanager
def exposed(watch: Watch) -> Iterator[None]:
    """A context in which compiled functions go through their own compiler anew, and report."""
    frames = import_module("torch._dynamo.eval_frame")
    closing = ExitStack()
    recompiler = _Recompiler(watch, closing)

    def choose(original: Callable[[Any], Any], callback: Any) -> Any:
        callback = original(callback)
        if callback in (None, False):
            return callback
        return recompiler.callback_for(frames.innermost_backend(callback))

    with closing, patched(frames, "_callback_from_stance", around(choose)):
        yield


class _Recompiler:
    """Stands in for the compilers of a model."""

    def __init__(self, watch: Watch, closing: ExitStack) -> None:
        self.watch, self._closing = watch, closing
        self._callbacks: dict[int, tuple[Any, Any]] = {}

    def callback_for(self, backend: Any) -> Any:
        if getattr(backend, "recompiler", None) is self:
            backend = backend.inner
        if id(backend) not in self._callbacks:

            def compiler(graph: Any, inputs: Any) -> Any:
                return self._compile(backend, graph, inputs)

            vars(compiler).update(recompiler=self, inner=backend)
            frames = import_module("torch._dynamo.eval_frame")
            self._callbacks[id(backend)] = backend, frames._create_wrapped_callback(compiler)
        return self._callbacks[id(backend)][1]

    def _compile(self, backend: Any, module: Any, inputs: Any) -> Callable[..., Any]:
        # torch compiles a function only a few times, so this copy must not stay in its cache.
        translator = import_module("torch._dynamo.symbolic_convert").InstructionTranslator
        self._closing.callback(torch._dynamo.reset_code, translator.current_tx().f_code)
        graph = module.graph
        nodes = [
            each
            for each in graph.nodes
            if each.op not in ("placeholder", "get_attr", "output")
            and torch.is_tensor(each.meta.get("example_value"))
        ]
        sources = [each for each in graph.nodes if each.op == "placeholder"]
        # The compiler may rewrite the graph, so what is needed of it is noted first.
        notes = [(each, _names(each), each.target, each.args, each.kwargs) for each in nodes]
        end = next(each for each in graph.nodes if each.op == "output")
        copies = []
        for node in nodes:
            with graph.inserting_after(node):  # before an in-place operation can change it
                copies.append(graph.call_method("clone", (node,)))
        returned = list(end.args[0])
        count = len(returned)
        end.args = ((*end.args[0], *copies),)
        module.recompile()
        with self.watch.watcher.muted():
            compiled = backend(module, inputs)

        def run(*args: Any) -> Any:
            watch = self.watch
            with watch.watcher.muted():
                outputs = compiled(*args)
            values = {**dict(zip(sources, args)), **dict(zip(nodes, outputs[count:]))}
            values.update(each for each in zip(returned, outputs) if each[0] in values)
            if watch.watcher.is_listening:
                with watch.aside():
                    for note in notes:
                        _report(watch, values, *note)
            return outputs[:count]

        return run


def _report(watch: Watch, values: Any, node: Any, names: Any, target: Any, *given: Any) -> None:
    def value_of(each: Any) -> Any:
        # An item of a tuple stands for what the tuple was made from.
        while each not in values and each.all_input_nodes:
            each = each.all_input_nodes[0]
        return values.get(each)

    args, kwargs = torch.fx.node.map_arg(given, value_of)

    def call() -> LayerCall:
        function = getattr(torch.Tensor, target) if isinstance(target, str) else target
        return LayerCall("torch", names[0], function, *copied((tuple(args), dict(kwargs))))

    operation = getattr(target, "__name__", str(target))
    watch.report(names, operation, values[node], [*args, *kwargs.values()], call, False)


def _names(node: Any) -> tuple[str, str, str | None]:
    operation = getattr(node.target, "__name__", str(node.target))
    if not (stack := list(node.meta.get("nn_module_stack", {}).values())):
        return operation, "", None
    source, kind = stack[-1]
    # As in L['self']._modules['blocks']._modules['2'].norm
    parts = re.findall(r"\w+", source.partition("]")[2])
    path = ".".join(
        each for each in parts if each not in ("_modules", "__closure__", "cell_contents")
    )
    is_torchs = str(getattr(kind, "__module__", "")).startswith("torch.")
    return *shown(path, getattr(kind, "__name__", str(kind))), None if is_torchs else operation
