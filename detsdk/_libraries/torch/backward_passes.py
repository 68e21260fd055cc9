"""The backward passes of one step, and the batch and the loss that they make up together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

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


def _to_plain(reading: Reading | None) -> Any:
    return reading and [reading.digests, reading.is_on_device]


def _from_plain(plain: Any) -> Reading:
    return Reading.known(plain[0], is_on_device=plain[1])


def to_plain(passes: Sequence[Pass]) -> list[Any]:
    """What a snapshot keeps of the passes whose gradients are still being accumulated."""
    finish(begun_in(passes))
    return [
        [
            [
                [list(e.names), _to_plain(e.reading), e.others and [*e.others], e.is_of_model]
                for e in each.calls
            ],
            _to_plain(each.loss),
            [number.value for number in each.numbers],
            each.folded,
        ]
        for each in passes
    ]


def from_plain(plain: Sequence[Any]) -> list[Pass]:
    """The passes that `to_plain` was given, without their modules."""
    return [
        Pass(
            [
                Call(names, _from_plain(reading), others and Digests(*others), None, is_of_model)
                for names, reading, others, is_of_model in calls
            ],
            loss and _from_plain(loss),
            list(map(Number, numbers)),
            folded,
        )
        for calls, loss, numbers, folded in plain
    ]
