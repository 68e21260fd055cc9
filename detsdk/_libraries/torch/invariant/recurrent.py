"""Recurrent layers, step by step. torch's fused kernels follow the batch, and how it is packed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from detsdk._libraries.torch.invariant import pointwise, products
from detsdk._libraries.torch.invariant.tensors import are_alike, training_refusal
from detsdk._python.modules import loaded

torch = loaded("torch")
#: Takes a sigmoid, the products of the input and of the state, and the state. Gives the next state.
Cell = Callable[[Any, Any, Any, list[Any]], list[Any]]
_BELOW_AUTOGRAD = SimpleNamespace(linear=products.linear, sigmoid=pointwise.sigmoid)


def _lstm(sigmoid: Any, incoming: Any, recurring: Any, state: list[Any]) -> list[Any]:
    gates = incoming + recurring
    admit, keep, _, emit = sigmoid(gates).chunk(4, 1)
    memory = keep * state[1] + admit * gates.chunk(4, 1)[2].tanh()
    return [emit * memory.tanh(), memory]


def _gru(sigmoid: Any, incoming: Any, recurring: Any, state: list[Any]) -> list[Any]:
    reset, keep, _ = sigmoid(incoming + recurring).chunk(3, 1)
    new = (incoming.chunk(3, 1)[2] + reset * recurring.chunk(3, 1)[2]).tanh()
    return [(state[0] - new) * keep + new]


#: By the name of torch's function.
CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda _, incoming, recurring, __: [(incoming + recurring).tanh()],
    "rnn_relu": lambda _, incoming, recurring, __: [(incoming + recurring).relu()],
}


def _direction(
    cell: Cell,
    steps: tuple[Any, list[int]],
    state: list[Any],
    weights: Sequence[Any],
    is_reversed: bool,
    functions: Any = torch.nn.functional,
) -> tuple[Any, list[Any]]:
    """The outputs and the last state. `steps` are the packed rows, and how many each step has."""
    of_input, of_state, *projections = (each for each in weights if each.dim() == 2)
    biases = [each for each in weights if each.dim() == 1] or [None, None]
    outputs, order = [], -1 if is_reversed else 1
    for incoming in functions.linear(steps[0], of_input, biases[0]).split(steps[1])[::order]:
        count = len(incoming)
        own = [each[:count] for each in state]
        new = cell(functions.sigmoid, incoming, functions.linear(own[0], of_state, biases[1]), own)
        for each in projections:
            new[0] = functions.linear(new[0], each)
        outputs.append(new[0])
        state = [torch.cat([a, b[count:]]) if count < len(b) else a for a, b in zip(new, state)]
    return torch.cat(outputs[::order]), state


def layers(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`torch.lstm` and its relatives, with the arguments that their modules give them."""
    is_packed = len(args) > 3 and isinstance(args[3], (list, tuple))
    schema = getattr(getattr(torch.ops.aten, function.__name__), "data" if is_packed else "input")
    args = (*args, *(kwargs[each.name] for each in schema._schema.arguments[len(args) :]))
    first, weights, _, count, dropout, is_training, is_both_ways = args[1 + is_packed :][:7]
    if dropout and is_training and count > 1:
        raise training_refusal(function.__name__)
    x, is_batch_first = args[0], not is_packed and args[8]
    if not x.numel():
        return function(*args)
    x = x.transpose(0, 1) if is_batch_first else x
    rows, sizes = (x, args[1].tolist()) if is_packed else (x.flatten(0, 1), [x.shape[1]] * len(x))
    first = [first] if isinstance(first, torch.Tensor) else first
    cell, ways, last = CELLS[function.__name__], 1 + is_both_ways, []
    share = len(weights) // (count * ways)
    with mode:
        for layer in range(count):
            outputs = []
            for n in range(layer * ways, (layer + 1) * ways):
                own = [each[n] for each in first], weights[n * share : (n + 1) * share]
                output, state = _direction(cell, (rows, sizes), *own, bool(n % ways))
                outputs.append(output)
                last.append(state)
            rows = torch.cat(outputs, 1)
    result = rows if is_packed else rows.unflatten(0, x.shape[:2])
    return result.transpose(0, 1) if is_batch_first else result, *map(torch.stack, zip(*last))


def in_fused_kernel(operator: Any, x: Any, *args: Any) -> Any:
    """oneDNN's LSTM, as which a script's arrives. Autograd needs its last result as it is."""
    plain, state, is_reversed, has_biases = operator(x, *args), list(args[4:6]), args[6], args[11]
    weights = args[: 4 if has_biases else 2]
    if not are_alike(x, *weights, *state):
        return NotImplemented
    steps = x.flatten(0, 1), [x.shape[1]] * len(x)
    output, state = _direction(_lstm, steps, state, weights, is_reversed, _BELOW_AUTOGRAD)
    for target, values in zip(plain, (output, *state)):
        target.copy_(values.view(target.shape))
    return plain
