"""Receipts that are written without a job, from a number that stands for each tensor."""

from pathlib import Path

from xxhash import xxh3_64_intdigest

from detsdk._contracts.steps import Digests
from detsdk._receipt import file_format
from detsdk._receipt.packing import packed
from detsdk._receipt.records import Fact, StepRecord

LAYERS = ("in", "middle", "out")


def digests(tensors, is_on_device=False):
    values = [xxh3_64_intdigest(repr(each).encode()) for each in tensors.values()]
    return packed(Digests(tuple(tensors), values, is_on_device))


def usual(step, rank="0"):
    """The parts of a step: for each, its tensors by name."""
    return {
        "data": {"x": ("x", step, rank)},
        "random": {"numpy": step, "python": "idle"},
        "loss": {"loss": ("loss", step, rank)},
        "gradients": {name: ("gradient", name, step) for name in LAYERS},
        "weights": {name: (name, step) for name in LAYERS},
        "buffers": {"mean": ("mean", step)},
    }


def record(step, parts, rank="0", scope=None, name=None, on_device=(), **numbers):
    texts = {part: digests(each, part in on_device) for part, each in parts.items()}
    names = {part: tuple(each) for part, each in parts.items()}
    return StepRecord(step, rank, {}, name, scope, texts, names, numbers)


def steps(numbers=range(1, 11), change=None, rank="0", **fields):
    """The usual records. `change` gets each one's number and parts, and alters the parts."""
    made = []
    for step in numbers:
        parts = usual(step, rank)
        if change:
            change(step, parts)
        made.append(record(step, parts, rank, **{"loss": 1 / (step + 2), **fields}))
    return made


def from_step(first, part, *names):
    """A change that gives these tensors other values."""

    def change(step, parts):
        parts[part].update({name: ("other", name, step) for name in names if step >= first})

    return change


def value(number, after_step, content, name="score", **fields):
    return record(number, {"value": {"": content}}, name=name, after_step=after_step, **fields)


def write(path, *entries, is_ended=True):
    """A receipt with these records and facts, in this order."""
    lines, known, lasts = [file_format.HEADER], [], {}
    for each in entries:
        if isinstance(each, Fact):
            lines.append(file_format.fact_line(each))
            continue
        if (own := (each.series, each.names)) not in known:
            lines.append(file_format.names_line(each.series, len(known), each.names))
            known.append(own)
        lines.append(file_format.step_line(each, known.index(own)))
        lasts[each.series] = each.step
    ended = (key for key in lasts if is_ended and key.name is None and key.scope is None)
    lines += (file_format.end_line(key, lasts[key]) for key in ended)
    Path(path).write_bytes(b"".join(lines))
    return path
