"""What to read around each call of a jitted function that trains."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from detsdk._libraries.jax.marks import Mark, Role, Walk, has_marks
from detsdk._python.modules import loaded

jax = loaded("jax")
#: Names, by the positions of some inputs or outputs.
Places = dict[int, str]


class Plan(NamedTuple):
    """Where the parts of a step are among a function's flat inputs and outputs."""

    #: How many steps a call takes. None if a `while` decides.
    steps: int | None
    #: Whether a `scan` takes them, so that the data and the losses have a row for each.
    is_stacked: bool
    data: Places
    keys: Places
    gradients: Places
    before: Places
    #: The rest are outputs.
    losses: list[int]
    weights: Places
    buffers: Places
    #: One of the gradients, if the function leaves it to another to apply them.
    gradient: int | None
    #: An optimizer's count, as an input and as an output.
    counter: tuple[int, int] | None
    #: Each optimizer's mark, and each mark of a learning rate with its output.
    optimizers: list[Mark]
    rates: list[tuple[Mark, int]]


def is_key(array: Any) -> bool:
    """Whether an array, or its description, is a random key of either style."""
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return True
    return bool(array.dtype == "uint32" and array.shape[-1:] == (2,))


def _origins(walk: Walk, *roles: Role) -> Places:
    copies = ((mark, flow) for mark, flow in walk.seen if flow.origin is not None)
    return {flow.origin or 0: mark.name for mark, flow in copies if mark.role in roles}


def _outputs(walk: Walk, role: Role) -> dict[int, Mark]:
    """The outputs with a mark. A value that is returned twice counts once."""
    found = {id(flow): (n, m) for n, flow in enumerate(walk.outputs) if (m := flow.marked(role))}
    return dict(found.values())


def _losses(walk: Walk, jaxpr: Any, count: int) -> list[int]:
    if (own := list(_outputs(walk, "loss"))) or count > 1:
        return own
    # As a mean over devices or small batches is. A running total follows an input.
    made = (n for n in _outputs(walk, "of loss") if not walk.outputs[n].lineage)
    return [n for n in made if jaxpr.outvars[n].aval.ndim <= 1][:1]


def _counter(walk: Walk) -> tuple[int, int] | None:
    for number in _outputs(walk, "count"):
        if lineage := walk.outputs[number].lineage:
            return lineage.bit_length() - 1, number
    return None


def plan_for(jaxpr: Any) -> Plan | None:
    """The plan for a function, or None if it has no part in a step."""
    if not has_marks(jaxpr):
        return None
    walk, inputs = Walk(jaxpr), [each.aval for each in jaxpr.invars]
    given = getattr(jaxpr.debug_info, "arg_names", None) or ()
    names = given if len(given) == len(inputs) else [f"arguments[{n}]" for n in range(len(inputs))]
    direct, derived = _outputs(walk, "weights"), _outputs(walk, "of weights")
    known = {each.name for each in direct.values()}
    # Weights may be clipped before they are returned. Beside the weights, it is an average.
    clipped = {
        n: e for n, e in derived.items() if e.name not in known and jaxpr.outvars[n].aval.ndim
    }
    weights = {n: each.name for n, each in {**direct, **clipped}.items()}
    count = (walk.counts["step"] or walk.counts["optimizer"]) if weights else 0

    read = functools.reduce(operator.or_, (f.inputs for m, f in walk.seen if m.role == "loss"), 0)
    state = _origins(walk, "differentiated", "before", "state", "gradients")
    fed = [n for n in range(len(inputs)) if read >> n & 1 and n not in state]
    keys = {n: names[n] for n in fed if is_key(inputs[n])}
    data = [n for n in fed if n not in keys and inputs[n].ndim and "params" not in names[n]]
    if walk.has_scan or walk.has_while:
        data = [n for n in data if n in walk.sliced and inputs[n].size % max(count, 1) == 0]

    trained = functools.reduce(operator.or_, (walk.outputs[n].inputs for n in direct), read)
    trained |= sum(1 << n for n in state)
    buffers = {
        n: names[(flow.lineage & ~trained).bit_length() - 1]
        for n, (flow, output) in enumerate(zip(walk.outputs, jaxpr.outvars))
        if flow.lineage & ~trained and flow.origin is None and n not in weights
        if output.aval.ndim and jax.dtypes.issubdtype(output.aval.dtype, jax.numpy.floating)
    }
    return Plan(
        steps=None if walk.has_while and weights else count,
        is_stacked=walk.has_scan and not walk.has_while and count > 1,
        data={n: names[n] for n in data},
        keys={} if walk.has_scan or walk.has_while else keys,
        gradients=_origins(walk, "gradients") if not walk.has_scan else {},
        before=_origins(walk, "before"),
        losses=_losses(walk, jaxpr, count + 2 * walk.has_while),
        weights=weights,
        buffers=buffers,
        gradient=next(iter(_outputs(walk, "derivative")), None),
        counter=_counter(walk),
        optimizers=list({mark: None for mark, _ in walk.seen if mark.role == "optimizer"}),
        rates=[(mark, n) for n, mark in _outputs(walk, "rate").items()],
    )
