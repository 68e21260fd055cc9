"""The graphs that ONNX Runtime's sessions run, and the ways to run one in a script."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from detsdk._contracts.layers import LayerCall
from detsdk._contracts.model import Function
from detsdk._contracts.scripts import AS_IT_IS, THREAD_COUNTS, WIDENED, Graph, Scripts, Way
from detsdk._libraries.onnxruntime.model import options_of, source_of
from detsdk._libraries.onnxruntime.onnx_graph import ONNX, graph_of, part_of
from detsdk._python.modules import loaded
from detsdk._python.wrappers import around, patched

ort = loaded("onnxruntime")
_IMPORTS = ("import onnxruntime as ort",)
_CPU, _ALL, _NONE = ["CPUExecutionProvider"], "ORT_ENABLE_ALL", "ORT_DISABLE_ALL"
_MOST_RUNS = 8
_BODY = """\
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
options.intra_op_num_threads = {threads}
return ort.InferenceSession(model, options, providers={providers!a}).run(None, arrays)"""
_WIDENING = """\
model, narrow = onnx.load(model), (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
    if value.type.tensor_type.elem_type in narrow:
        value.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
for setting in (each for node in model.graph.node for each in node.attribute):
    if setting.name in ("to", "dtype") and setting.i in narrow:
        setting.i = onnx.TensorProto.DOUBLE
for w in (*model.graph.initializer, *(a.t for n in model.graph.node for a in n.attribute)):
    if w.data_type in narrow:
        w.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(w).astype("f8"), w.name))
model = model.SerializeToString()
"""


class OnnxRuntimeScripts(Scripts):
    """ONNX Runtime in a script."""

    def graphs_of(self, call: Callable[[], Any], objects: Sequence[Any]) -> Iterable[Graph]:
        graphs: list[Graph] = []

        def run(original: Function, session: Any, *args: Any, **kwargs: Any) -> Any:
            if len(graphs) < _MOST_RUNS:
                feed = args[1] if len(args) > 1 else kwargs["input_feed"]
                graphs.append(graph_of(source_of(session), feed))
            return original(session, *args, **kwargs)

        with patched(ort.InferenceSession, "run", around(run)):
            call()
        return graphs

    def graphs_of_nodes(self, calls: Sequence[LayerCall]) -> Iterable[Graph]:
        made = {name for each in calls for name in each.handle.outputs}
        graph = calls[-1].handle.model.graph
        made.update(each.name for each in graph.initializer)
        made.update(each.output[0] for each in graph.node if each.op_type == "Constant")
        feed = {name: x for each in calls for name, x in each.kwargs.items() if name not in made}
        return [part_of(calls[-1].handle.model, feed, calls[-1].handle.outputs[:1])]

    def ways(self, form: str, objects: Sequence[Any]) -> Iterator[Way]:
        if form != ONNX:
            return
        session = next((e for e in objects if issubclass(type(e), ort.InferenceSession)), None)
        options = options_of(session) if session else {}
        own = options["graph_optimization_level"].name if session else _ALL
        devices = session.get_providers() if session else _CPU

        def body(level: str, providers: Sequence[str] = devices, threads: int = 0) -> str:
            threads = threads or options.get("intra_op_num_threads", 0)
            return _BODY.format(level=level, threads=threads, providers=providers)

        plain = body(_NONE, _CPU)
        for name, text in {
            AS_IT_IS: body(own),
            "optimised": body(_ALL if own == _NONE else own),
            "not optimised": plain,
            **{name: body(own, threads=count) for name, count in THREAD_COUNTS.items()},
        }.items():
            title = "ONNX Runtime" if name == AS_IT_IS else f"ONNX Runtime, {name}"
            yield Way(name, title, text, _IMPORTS, is_plain=name == "not optimised")
        wide = _WIDENING + WIDENED + plain
        yield Way("float64", "ONNX Runtime, float64", wide, (*_IMPORTS, "import onnx"))
