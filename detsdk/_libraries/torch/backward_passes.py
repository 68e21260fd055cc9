"""The backward passes of one step, and the batch and the loss that they make up together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from detsdk._contracts.steps import Digests
from detsdk._libraries.torch.batches import Call
from detsdk._libraries.torch.readings import Number, Reading, combined, finish


class Pass(NamedTuple):
    """One call of `backward`."""

    calls: list[Call]
    loss: Reading | None
    numbers: list[Number]
    #: For many passes that are kept as one, the digest of their losses.
    folded: int | None = None


def begun_in(passes: Sequence[Pass]) -> list[Reading | Number]:
    """All in them that has to be finished."""
    own = ([each.loss, *each.numbers, *(call.reading for call in each.calls)] for each in passes)
    return [begun for each in own for begun in each if begun]


def data_of(passes: Sequence[Pass]) -> Digests:
    """A tensor counts once as an input and once as a label, however many calls have received it."""
    found: dict[tuple[int, bool, int], tuple[int, str]] = {}
    is_on_device, turns = False, 0
    for each in passes:
        count = len(found)
        for call in each.calls:
            is_on_device |= call.reading.is_on_device
            others = zip(call.others.names, call.others.values) if call.others else ()
            repeats: dict[int, int] = {}  # as in `model(input_ids=x, labels=x)`
            for name, digest in (*zip(call.names, call.reading.digests), *others):
                repeats[digest] = repeats.get(digest, 0) + 1
                found.setdefault((digest, call.is_of_model, repeats[digest]), (turns, name))
        turns += len(found) > count
    return Digests(
        tuple(
            f"micro_batch[{turn}].{name}" if turns > 1 else name for turn, name in found.values()
        ),
        # The order of the passes counts, though that of a part's digests does not.
        [combined([key[0], turn]) if turn else key[0] for key, (turn, _) in found.items()],
        is_on_device,
    )


def loss_of(passes: Sequence[Pass]) -> Digests:
    """One digest for all their losses."""
    readings = [each.loss for each in passes if each.loss]
    digests = [each.folded for each in passes if each.folded is not None]
    digests += (digest for each in readings for digest in each.digests)
    is_on_device = any(each.is_on_device for each in readings)
    return Digests(("loss",), [combined(digests)], is_on_device) if digests else Digests((), ())


def as_one(passes: Sequence[Pass]) -> Pass:
    """A pass of bounded size that stands for these."""
    finish(begun_in(passes))
    data = Digests(("and_later_ones",), [combined(data_of(passes).values)])
    modules = {id(call.module()): call for each in passes for call in each.calls if call.module}
    total = Number(sum(number.value for each in passes for number in each.numbers))
    calls = [Call((), Reading(), data, None), *modules.values()]
    return Pass(calls, None, [total], combined(loss_of(passes).values))
