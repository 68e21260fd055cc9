"""Which of the user's arguments is which input of a model: by name, by order, or by shape."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from detsdk._contracts.model import InputSpec, Signature
from detsdk._python import trees
from detsdk._values.batching import Arguments
from detsdk._verify.calls.pairs.conversion import Slot, family, layouts, slots_in
from detsdk.errors import UsageError

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (*_POSITIONAL, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Entry:
    """One of the user's inputs."""

    #: What to call it in a message.
    label: str
    name: str | None
    #: A slot, or a container of slots.
    value: Any
    is_positional: bool = False


@dataclass(frozen=True)
class Given:
    """The user's inputs, out of the dict or the list in which they may have come."""

    template: Arguments
    entries: Sequence[Entry]
    #: Whether they are in an order that a model knows.
    is_ordered: bool
    #: Whether the names are a dict's or a graph's, which say more than a position in a call.
    names_decide: bool
    #: The names of a graph's inputs, which the model that it was made from must take too.
    declared: Collection[str] = ()


def _names(signature: Signature, kinds: Sequence[object]) -> list[str]:
    if signature.inputs is not None:
        return [spec.name for spec in signature.inputs] if signature.is_ordered else []
    parameters = signature.parameters.parameters if signature.parameters else {}
    return [name for name, each in parameters.items() if each.kind in kinds]


def given_in(template: Arguments, signatures: Sequence[Signature]) -> Given:
    """The inputs, with the names and the order that the first model that knows them gives."""
    args, kwargs = template
    lone: Any = args[0] if len(args) == 1 else None
    is_mapping = isinstance(lone, Mapping) and all(type(key) is str for key in lone)
    is_list = type(lone) in (list, tuple)
    if is_mapping:
        args, kwargs = (), {**lone, **kwargs}
    elif is_list:
        args = tuple(lone)
    names: Sequence[str | None] = [None] * len(args)
    names_decide = is_mapping
    for signature in signatures:
        known = [name for name in _names(signature, _POSITIONAL) if name not in kwargs]
        is_graph = signature.inputs is not None
        if is_graph:
            specs = [spec for spec in signature.inputs or () if spec.name in known]
            names_them = len(known) == len(args) and all(map(_has_shape, args, specs))
        else:
            names_them = len(known) >= len(args) and not is_list
        if names_them:
            names, names_decide = known, is_mapping or is_graph
            break
    entries = [
        Entry(name or f"argument {number}", name, value, is_positional=True)
        for number, (name, value) in enumerate(zip(names, args), 1)
    ]
    arrays = {key for key, value in kwargs.items() if holds_arrays(value)}
    orders = (_names(each, _NAMED) for each in signatures)
    order = next((each for each in orders if arrays <= set(each)), [])
    keys = sorted(kwargs, key=lambda key: order.index(key) if key in order else len(order))
    entries += [Entry(key, key, kwargs[key]) for key in keys]
    declared = {spec.name for each in signatures for spec in each.inputs or ()}
    return Given(template, entries, bool(order) or len(arrays) < 2, names_decide, declared)


def holds_arrays(value: Any) -> bool:
    """Whether it is data, unlike an option such as `training=False`."""
    return any(slot.library or slot.shape for slot in slots_in(value))


def _leaves(entry: Entry) -> Iterator[Entry]:
    if isinstance(entry.value, Slot):
        yield entry
    else:
        for key, part in trees.parts_of(entry.value).items():
            name = key if isinstance(key, str) else None
            yield from _leaves(Entry(f"{entry.label}[{key!r}]", name, part))


def _plain(name: str | None) -> str | None:
    """A name without what TensorFlow's exports add to it."""
    return name and name.removeprefix("serving_default_").removesuffix(":0")


def fits(shape: Sequence[int | None], spec: InputSpec) -> bool:
    """Whether a shape can be the input's. Graphs give () for a rank that they do not know."""
    agree = (None in (a, b) or a == b for a, b in zip(shape, spec.shape))
    return not spec.shape or (len(shape) == len(spec.shape) and all(agree))


def axes_for(shape: Sequence[int | None], spec: InputSpec) -> tuple[int, ...] | None:
    """The order of axes that makes a shape fit, if only its channels are at the other end."""
    orders = [] if fits(shape, spec) else layouts(len(shape))
    return next((axes for axes in orders if fits([shape[n] for n in axes], spec)), None)


def _has_shape(slot: Any, spec: InputSpec) -> bool:
    if not isinstance(slot, Slot) or slot.shape is None:
        return False
    return fits(slot.shape, spec) or bool(axes_for(slot.shape, spec))


def _suits(entry: Entry, spec: InputSpec) -> bool:
    return _has_shape(entry.value, spec) and family(entry.value.dtype) == family(spec.dtype)


@dataclass(frozen=True)
class Match:
    """A model's arguments, made of the user's."""

    template: Arguments
    #: The inputs that it knows by another name, each with that name.
    renamed: Sequence[tuple[str, str]] = ()
    #: For a graph: what each of its inputs gets.
    inputs: Sequence[tuple[InputSpec, Slot]] = ()


def for_graph(given: Given, signature: Signature, title: str) -> Match:
    """The arguments for a model that declares its inputs, each in the declared dtype."""
    specs = signature.inputs or ()
    free = [leaf for entry in given.entries for leaf in _leaves(entry)]
    found: dict[str, Entry] = {}
    for spec in specs:
        named = [e for e in free if _plain(e.name) == _plain(spec.name) and e.value.dtype]
        if len(named) == 1:
            found[spec.name] = named[0]
            free.remove(named[0])
    options = {e.name: e.value for e in given.entries if e.name in signature.keywords}
    options = {k: v for k, v in options.items() if all(v != e.value for e in found.values())}
    free = [each for each in free if each.value.dtype and each.name not in options]
    unmet = [spec for spec in specs if spec.name not in found]
    arrays = [each for each in free if holds_arrays(each.value)]
    if len(bare := [each for each in arrays if each in given.entries]) == len(unmet):
        arrays = bare  # a JAX function is given its weights too, in a container
    is_ordered = given.is_ordered and signature.is_ordered
    guessed = _assigned(arrays if len(arrays) >= len(unmet) else free, unmet, title, is_ordered)
    found.update(guessed)

    def converted(spec: InputSpec) -> Slot:
        slot = found[spec.name].value
        return replace(slot, target=spec.dtype, axes=axes_for(slot.shape, spec))  # type: ignore[no-any-return]

    slots = list(map(converted, specs))
    args, kwargs = signature.arrange(slots)
    is_plain = len(specs) == 1 and len(arrays) <= 1
    renamed = [(e.label, name) for name, e in guessed.items() if e.name and not is_plain]
    return Match((args, {**kwargs, **options}), renamed, list(zip(specs, slots)))  # type: ignore[dict-item]


def _assigned(
    entries: Sequence[Entry], specs: Sequence[InputSpec], title: str, is_ordered: bool
) -> dict[str, Entry]:
    """An entry for each of the inputs whose names were not given."""
    wanted = ", ".join(spec.name for spec in specs)
    if len(entries) < len(specs):
        others = f"only {', '.join(e.label for e in entries)}" if entries else "nothing"
        message = f"{title} takes {wanted}, for which there is {others}. Pass each by its name."
        raise UsageError(message, code="bad-model-input")
    in_order = {spec.name: entry for spec, entry in zip(specs, entries)}
    has_order = len(entries) == len(specs) and (is_ordered or len(specs) == 1)
    if not specs or (has_order and all(map(_suits, entries, specs))):
        return in_order
    choices = {spec.name: [each for each in entries if _suits(each, spec)] for spec in specs}
    found: dict[str, Entry] = {}
    while name := next((name for name, each in choices.items() if len(each) == 1), None):
        [found[name]] = choices.pop(name)
        choices = {key: [e for e in each if e is not found[name]] for key, each in choices.items()}
    if not choices:
        return found
    if has_order:
        return in_order
    raise UsageError(
        f"{title} takes {wanted}, and neither names nor shapes tell which of "
        f"{', '.join(each.label for each in entries)} is meant for {' and '.join(choices)}. Give "
        "both models' inputs the same names, or wrap one in a function that passes them on.",
        code="ambiguous-inputs",
    )


def _is_data(entry: Entry, given: Given) -> bool:
    return entry.is_positional or entry.name in given.declared or holds_arrays(entry.value)


def for_function(given: Given, parameters: inspect.Signature | None) -> list[Match]:
    """The ways to call a Python function with the inputs, the likeliest first."""
    entries = given.entries
    named = {each.name: each.value for each in entries if each.name}
    data = [each for each in entries if _is_data(each, given)]
    options = {each.label: each.value for each in entries if each not in data}
    ways = [Match(given.template)]
    if bound := by_name(given, parameters):
        # An input that came by position may be meant for an optional parameter of another name.
        taken = slots_in(bound.template)
        is_whole = all(s in taken for e in entries if e.is_positional for s in slots_in(e.value))
        is_known = parameters is not None and not named.keys().isdisjoint(parameters.parameters)
        ways.insert(0 if given.names_decide and is_known and is_whole else 1, bound)
    if len(named) == len(entries):
        ways.append(Match(((), named)))
    if given.is_ordered:
        ways.append(Match((tuple(each.value for each in data), options)))
    if len(data) > 1:  # as Keras takes them
        packs = [[each.value for each in data]] * given.is_ordered
        packs += [{each.name: each.value for each in data}] * all(each.name for each in data)  # type: ignore[list-item]
        ways += [Match(((pack,), options)) for pack in packs]
    calls = [binding(parameters, way.template) for way in ways]
    return [way for n, way in enumerate(ways) if calls[n] is not None and calls[n] not in calls[:n]]


def by_name(given: Given, signature: inspect.Signature | None) -> Match | None:
    """By name, and what is left in order. Inputs that the function does not know are left out."""
    if signature is None:
        return None
    parameters = signature.parameters
    known = [name for name, each in parameters.items() if each.kind in _NAMED]
    kwargs = {each.label: each.value for each in given.entries if each.name in known}
    free = [each for each in given.entries if each.name not in known]
    data = [each for each in free if _is_data(each, given)]
    unmet = [n for n in known if n not in kwargs and parameters[n].default is signature.empty]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    rest = [name for name in known if name not in kwargs]
    if len(rest) == len(data) and all(e.name in given.declared for e in data) and not takes_any:
        unmet = rest
    renamed = []
    if unmet:
        if len(data) > len(unmet):  # a JAX function is given its weights too, in a container
            data = [each for each in data if isinstance(each.value, Slot)]
        if len(data) != len(unmet) or not (given.is_ordered or len(data) == 1):
            return None
        kwargs.update(zip(unmet, (each.value for each in data)))
        renamed = [(each.label, name) for each, name in zip(data, unmet) if len(kwargs) > 1]
    elif not kwargs or any(each.name is None for each in data):
        return None
    elif takes_any:
        kwargs.update((each.label, each.value) for each in free if not each.is_positional)
    leading = [n for n in known if parameters[n].kind is inspect.Parameter.POSITIONAL_ONLY]
    args = tuple(map(kwargs.pop, itertools.takewhile(kwargs.__contains__, leading)))
    return Match((args, kwargs), renamed)


def binding(parameters: inspect.Signature | None, template: Arguments) -> object | None:
    """What a function with these parameters gets from a call. None if it cannot be called so."""
    try:
        return parameters.bind(*template[0], **template[1]).arguments if parameters else template
    except TypeError:
        return None
