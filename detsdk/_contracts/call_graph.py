"""A graph of a library's Python calls, recorded as they are made."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from detsdk._contracts.model import CheckSkippedError
from detsdk._contracts.scripts import Graph, Node, Source
from detsdk._python import trees
from detsdk._python.objects import type_name


@dataclass(frozen=True)
class _Call:
    #: The expression, in which `{0}` is the first input and `{n[0]}` the first number.
    text: str
    #: How many of the outputs it returns as a sequence, or None for a lone one.
    returned: int | None
    #: How many of the last outputs are the last inputs, changed in place.
    changed: int
    #: The head of a `with` statement around it.
    context: str


@dataclass
class Arguments:
    """Turns a call's arguments into source. Only numbers and quoted text get there."""

    recorder: CallRecorder
    inputs: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    #: What kept the call from being written.
    obstacle: str = ""

    def listed(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> str:
        parts = [self.text(each) for each in args]
        for key, value in kwargs.items():
            if not key.isidentifier():
                self.obstacle = "a keyword that is no name"
            parts.append(f"{key}={self.text(value)}")
        return ", ".join(parts)

    def text(self, value: Any) -> str:
        if self.recorder.is_array(value):
            self.inputs.append(self.recorder.name_of(value))
            return f"{{{len(self.inputs) - 1}}}"
        if isinstance(value, (list, tuple)):
            inner = ", ".join(map(self.text, value))
            return (
                f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
            )
        if isinstance(value, slice):
            return f"slice({self.listed((value.start, value.stop, value.step), {})})"
        if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
            value = value.item() if hasattr(value, "item") else value.name
        if type(value) is int and value > 1:
            self.numbers.append(value)
            return f"{{n[{len(self.numbers) - 1}]}}"
        if type(value) is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or value is Ellipsis or type(value) in (bool, int, float, complex, str):
            return ascii(value).replace("{", "{{").replace("}", "}}")
        if (text := self.recorder.constant(value)) is None:
            self.obstacle = f"an argument of type {type_name(value)}"
        return text or ""


class CallRecorder:
    """Collects calls. An array that no call has made is a weight."""

    #: The graph's form, its script's imports, and parameters that follow the model's arrays.
    form, imports, parameters = "", tuple[str, ...](), tuple[str, ...]()

    def __init__(self) -> None:
        self._known: dict[int, tuple[Callable[[], Any], str]] = {}
        self._nodes: list[Node] = []
        self._weights: dict[str, Any] = {}
        self._types: dict[str, str] = {}
        self._count = 0
        #: The values that were turned into NumPy arrays or numbers.
        self.read_out: list[str] = []

    def is_array(self, value: Any) -> bool:
        raise NotImplementedError

    def to_numpy(self, array: Any) -> Any:
        """A copy."""
        raise NotImplementedError

    def foreign_type(self, array: Any) -> str | None:
        """The source of a narrow type, in place of which it is held as float32. `to` takes it."""
        return None

    def constant(self, value: Any) -> str | None:
        """The source of a value of the library's, such as a type."""
        return None

    def name_of(self, array: Any) -> str:
        if id(array) not in self._known:
            self._weights[self._named(array)] = self.to_numpy(array)
        return self._known[id(array)][1]

    def living(self) -> list[Any]:
        return [each for ref, _ in list(self._known.values()) if (each := ref()) is not None]

    def _named(self, array: Any) -> str:
        self._count += 1
        name, key = f"value {self._count}", id(array)
        if type(array).__weakrefoffset__:
            self._known[key] = weakref.ref(array, lambda _: self._known.pop(key, None)), name
        else:  # it must live, so that no other array gets its id
            self._known[key] = (lambda: array), name
        if foreign := self.foreign_type(array):
            self._types[name] = foreign
        return name

    def add(
        self,
        kind: str,
        text: str,
        arguments: Arguments,
        result: Any,
        changed: Sequence[Any] = (),
        context: str = "",
    ) -> None:
        """Note a call that has returned `result`, and has written to the arrays `changed`."""
        is_sequence = isinstance(result, (list, tuple))
        results = list(result) if is_sequence else [result]
        if not (changed or any(map(self.is_array, results))):
            return
        changed = [each for each in changed if not any(each is other for other in results)]
        inputs = (*arguments.inputs, *map(self.name_of, changed))
        outputs = tuple(self._named(e) if self.is_array(e) else "" for e in (*results, *changed))
        call = _Call(text, len(results) if is_sequence else None, len(changed), context)
        detail = arguments.obstacle or call
        self._nodes.append(Node(kind, inputs, outputs, detail, tuple(arguments.numbers)))

    def graphs(self, result: Any) -> list[Graph]:
        """The graph that gives the arrays in `result`, if recorded calls have made them."""
        made = {name for node in self._nodes for name in node.outputs}
        names = [self.name_of(each) for each in trees.leaves(result, self.is_array)]
        outputs = tuple(dict.fromkeys(name for name in names or self.read_out if name in made))
        nodes = tuple(self._nodes)
        graph = Graph(self.form, nodes, {}, self._weights, outputs, self._write, self._types)
        for node in (graph := graph.pruned()).nodes:
            if isinstance(node.detail, str):
                raise CheckSkippedError(f"{node.kind} cannot be written out: {node.detail}.")
        return [graph] if outputs else []

    @classmethod
    def _write(cls, graph: Graph, name: str) -> Source:
        used = {*graph.outputs, *(each for node in graph.nodes for each in node.inputs)}
        lines = [f"{k} = {k}.to({graph.types[k]})" for k in graph.arrays if k in graph.types]
        for node in graph.nodes:
            lines += _statements(node, used.__contains__)
        lines.append(f"return [{', '.join(graph.outputs)}]")
        head = f"def {name}({', '.join([*graph.arrays, *cls.parameters])}):"
        return Source("\n    ".join([head, *lines]), cls.imports)


def _statements(node: Node, is_used: Callable[[str], bool]) -> list[str]:
    call: _Call = node.detail
    own = node.outputs[: len(node.outputs) - call.changed]
    targets = ", ".join(each if each and is_used(each) else "_" for each in own)
    targets = targets if call.returned is None else f"[{targets}]"
    line = f"{targets} = " * (targets != "_") + call.text.format(*node.inputs, n=node.numbers)
    changed = zip(node.outputs[len(own) :], node.inputs[len(node.inputs) - call.changed :])
    lines = [f"with {call.context}:", f"    {line}"] if call.context else [line]
    return lines + [f"{new} = {old}" for new, old in changed if is_used(new)]
