"""Telling which inputs and outputs of a jitted function are its data, loss, weights and buffers.

While a function is traced, hooks put names on some of its values. Nothing uses the named copies, so
JAX drops them before it compiles. A walk through the jaxpr then follows each to the outside.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from detsdk._contracts.step_draft import Named
from detsdk._python.modules import loaded

jax = loaded("jax")

Role = Literal[
    "step",  # one for each time that updates are applied
    "optimizer",  # one for each time that updates are made
    "loss",
    "of loss",  # computed from it
    "differentiated",
    "derivative",
    "gradients",
    "state",  # the optimizer's
    "count",  # in its new state
    "rate",
    "updates",
    "before",
    "weights",
    "of weights",  # computed from them, element by element
]
_COPIES = frozenset({
    *("broadcast_in_dim", "convert_element_type", "copy", "copy_p", "device_put", "name"),
    *("pvary", "reshape", "reshard", "sharding_constraint", "squeeze", "stop_gradient"),
})  # fmt: skip
_BODIES = ("jaxpr", "call_jaxpr")


class Mark(NamedTuple):
    """The name that a traced value gets."""

    role: Role
    name: str = ""
    #: What the hook wants to have back after each call.
    note: Any = None


def mark(role: Role, named: Named, note: object = None) -> None:
    primitive = loaded("jax._src.ad_checkpoint").name_p
    for name, value in named:
        if isinstance(value, jax.Array):
            primitive.bind(value, name=Mark(role, name, note))


@dataclasses.dataclass(frozen=True)
class Flow:
    """Where a value comes from. A set of inputs is a number with one bit for each."""

    inputs: int = 0
    #: The inputs that reach it element by element.
    lineage: int = 0
    #: The input of which it is a copy.
    origin: int | None = None
    marks: tuple[Mark, ...] = ()

    def marked(self, role: Role) -> Mark | None:
        """Its last mark with this role."""
        return next((each for each in reversed(self.marks) if each.role == role), None)


def _size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))


def _merged(flows: Sequence[Flow]) -> Flow:
    inputs = lineage = 0
    for each in flows:
        inputs, lineage = inputs | each.inputs, lineage | each.lineage
    return Flow(inputs, lineage, None, tuple(dict.fromkeys(m for f in flows for m in f.marks)))


def has_marks(jaxpr: Any) -> bool:
    inner = loaded("jax._src.core").jaxprs_in_params
    return any(
        isinstance(each.params.get("name"), Mark) or any(map(has_marks, inner(each.params)))
        for each in jaxpr.eqns
    )


class Walk:
    """One pass through a jaxpr, and through one turn of each of its loops."""

    def __init__(self, jaxpr: Any) -> None:
        #: Each mark, with the flow of its value.
        self.seen: list[tuple[Mark, Flow]] = []
        #: The inputs of which a `scan` gives each step a slice.
        self.sliced: set[int | None] = set()
        self.has_scan = self.has_while = False
        self.counts: Counter[str] = Counter()
        inputs = [Flow(1 << n, 1 << n, n) for n in range(len(jaxpr.invars))]
        self.outputs = self._through(jaxpr, inputs, self.counts)

    def _through(self, jaxpr: Any, inputs: Sequence[Flow], counts: Counter[str]) -> list[Flow]:
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        flows = dict(zip(map(id, jaxpr.invars), inputs))
        for equation in jaxpr.eqns:
            given = [flows.get(id(each), Flow()) for each in equation.invars]
            if isinstance(new := equation.params.get("name"), Mark):
                self.seen.append((new, given[0]))
                counts[new.role] += new.role in ("step", "optimizer")
                marked = dataclasses.replace(given[0], marks=(*given[0].marks, new))
                flows[id(equation.invars[0])] = marked
            else:
                flows.update(zip(map(id, equation.outvars), self._of(equation, given, counts)))
        return [flows.get(id(each), Flow()) for each in jaxpr.outvars]

    def _of(self, equation: Any, given: list[Flow], counts: Counter[str]) -> list[Flow]:
        name, params, inner = equation.primitive.name, equation.params, Counter[str]()
        if name == "scan":
            results = self._through(params["jaxpr"], given, inner)
            counts.update({role: count * params["length"] for role, count in inner.items()})
            if +inner:
                self.has_scan = True
                self.sliced |= {
                    f.origin for f in given[params["num_consts"] + params["num_carry"] :]
                }
            return results
        if name == "while":
            results = self._through(params["body_jaxpr"], given[params["cond_nconsts"] :], inner)
            self.has_while |= bool(+inner)
            counts.update(inner)
            return results
        if name == "cond":
            branches = [(each, Counter[str]()) for each in params["branches"]]
            ends = [self._through(each, given[1:], own) for each, own in branches]
            counts.update(max((own for _, own in branches), key=lambda own: sum(own.values())))
            return list(map(_merged, zip(*ends)))
        body = next((params[each] for each in _BODIES if each in params), None)
        if body is not None and len(getattr(body, "jaxpr", body).invars) == len(given):
            return self._through(body, given, counts)
        if name in _COPIES and len(given) == len(equation.outvars):
            pairs = zip(equation.invars, equation.outvars)
            if all(_size(before) == _size(after) for before, after in pairs):
                return given
        return [self._computed(equation, given, each) for each in equation.outvars]

    def _computed(self, equation: Any, given: list[Flow], result: Any) -> Flow:
        name = equation.primitive.name
        alike = [f for f, each in zip(given, equation.invars) if _size(each) == _size(result)]
        everything, near = _merged(given), _merged([] if name == "dot_general" else alike)
        marks = [Mark("of loss")] * bool(everything.marked("loss") or everything.marked("of loss"))
        if (weights := near.marked("weights")) and name == "select_n":
            marks.append(weights)
        elif (updates := near.marked("updates")) and name in ("add", "sub"):
            marks.append(updates._replace(role="weights"))
            self.seen += [
                (updates._replace(role="before"), f) for f in alike if f.origin is not None
            ]
        elif source := updates or weights or near.marked("of weights"):
            marks.append(source if updates else source._replace(role="of weights"))
        return Flow(everything.inputs, near.lineage, None, tuple(marks))
