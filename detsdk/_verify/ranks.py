"""`compare_ranks()`: what each rank of a job says of itself, and where that differs."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from detsdk._contracts.arrays import Array
from detsdk._environment import current
from detsdk._libraries import loaded_libraries
from detsdk._lock.api import status
from detsdk._python.objects import type_name
from detsdk._random import lock_state
from detsdk._render.document import Document, Section
from detsdk._render.report import Report, count
from detsdk._values.digest import sha256
from detsdk._values.flatten import flatten
from detsdk.errors import DetsdkError, Message, UsageTypeError, describe

#: What one rank tells the others, as JSON: by kind, a text for each name.
Facts = dict[str, dict[str, str]]
_KINDS = ("builds", "settings", "weights", "buffers")
_ARRAYS = ("weights", "buffers")
#: Beside the kinds: the buffers that DistributedDataParallel is about to overwrite.
_AWAITING = "awaiting broadcast"
_SHOWN = 10
_ABSENT = "absent"
_FIXES = {
    "builds": "Install the same packages on every node, on the same kind of hardware.",
    "settings": "Give every rank the same options, and look for a change that only one makes.",
    "weights": "Look for a step that only some ranks take, or gradients that are not reduced.",
    "buffers": "Use SyncBatchNorm, let DistributedDataParallel broadcast, or build them alike.",
}


@dataclass(frozen=True)
class RankDifference:
    """One thing in which the ranks of a job differ."""

    #: "builds", "settings", "weights" or "buffers".
    kind: str
    name: str
    #: One for each rank. Arrays are given as digests.
    values: tuple[str, ...]
    #: Those that differ from most, or in a tie from the lowest rank.
    odd_ranks: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class RanksReport(Report):
    """Whether the ranks of a job agree. Every rank gets the same report."""

    ranks: int
    odd_ranks: tuple[int, ...]
    differences: tuple[RankDifference, ...]
    #: How many arrays of weights were compared.
    weights: int
    #: Why nothing was compared.
    skipped: str | None = None
    #: How many buffers were compared. Keras's non-trainable weights count as buffers.
    buffers: int = 0
    #: The buffers that differ only until DistributedDataParallel's next forward pass.
    awaiting_broadcast: tuple[RankDifference, ...] = ()

    @property
    def ok(self) -> bool:
        return self.skipped is None and not self.differences

    def _document(self) -> Document:
        sections = [
            Section(kind.capitalize(), _rows([e for e in self.differences if e.kind == kind]))
            for kind in _KINDS
        ]
        sections.append(Section("Awaiting rank 0's broadcast", _rows(self.awaiting_broadcast)))
        next_step = _FIXES[self.differences[0].kind] if self.differences else None
        if self.awaiting_broadcast and not next_step:
            next_step = "Until that forward pass, save and evaluate rank 0's model."
        return Document(self._verdict(), sections, next_step)

    def _verdict(self) -> str:
        if self.skipped:
            return f"Nothing was compared: {self.skipped}"
        if not self.differences:
            weights = f", and in {count(self.weights, 'weight')}" if self.weights else ""
            buffers = self._of_buffers()
            return f"The {self.ranks} ranks agree in builds and settings{weights}.{buffers}"
        kinds = " and ".join(dict.fromkeys(each.kind for each in self.differences))
        verb = "differs" if len(self.odd_ranks) == 1 else "differ"
        others = "rank 0" if self.ranks == 2 else "the others"
        return f"{_named(self.odd_ranks).capitalize()} {verb} from {others} in {kinds}."

    def _of_buffers(self) -> str:
        if not self.awaiting_broadcast:
            return f" They also agree in {count(self.buffers, 'buffer')}." if self.buffers else ""
        return (
            f" They differ in {len(self.awaiting_broadcast)} of {count(self.buffers, 'buffer')}, "
            "which DistributedDataParallel overwrites with rank 0's at its next forward pass."
        )


def _rows(found: Sequence[RankDifference]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [(each.name, _who_has_what(each)) for each in found[:_SHOWN]]
    return [*rows, (f"and {len(found) - _SHOWN} more", "")] if len(found) > _SHOWN else rows


def _named(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))}"


def _who_has_what(difference: RankDifference) -> str:
    groups: dict[str, list[int]] = {}
    for rank, value in enumerate(difference.values):
        groups.setdefault(value, []).append(rank)
    return "; ".join(f"{_named(ranks)}: {value}" for value, ranks in groups.items())


def compare_ranks(model: object = None) -> RanksReport:
    """Compare the builds, lock settings, weights and buffers of a distributed job's ranks.

    Every rank must call it, after `init_process_group` or under a `MultiWorkerMirroredStrategy`.

    Args:
        model: A torch, Keras or TensorFlow model, or arrays, alone or in a list or a dict.

    Raises:
        DetsdkError: On every rank, if one of them has a model that cannot be read.
    """
    joined = (library.ranks.join_ranks(model) for library in loaded_libraries())
    group = next(filter(None, joined), None)
    if group is None:
        fix = "call it after init_process_group, or under a MultiWorkerMirroredStrategy"
        return RanksReport(1, (), (), 0, f"this process is not connected to others; {fix}.")
    try:
        mine = {"builds": _builds(), "settings": _settings(), **_state_of(model)}
    except Exception as error:  # noqa: BLE001  # raised below, or the other ranks would wait for ever
        mine = {
            "error": {"text": error.message if isinstance(error, DetsdkError) else describe(error)}
        }
    everyone: list[Facts] = [json.loads(text) for text in group.gather(json.dumps(mine))]
    for rank, facts in enumerate(everyone):
        if "error" in facts:
            message = f"compare_ranks() failed on rank {rank}. {facts['error']['text']}"
            raise UsageTypeError(message, code="unreadable-weights")
    return report_on(everyone)


def report_on(everyone: Sequence[Facts]) -> RanksReport:
    """The report on the facts of all ranks, in their order."""
    if len(everyone) < 2:
        return RanksReport(len(everyone), (), (), 0, "the job has one rank.")
    found = [each for kind in _KINDS for each in _differences(kind, everyone)]
    awaiting = [each for each in found if _awaits_broadcast(each, everyone)]
    differences = tuple(each for each in found if not _awaits_broadcast(each, everyone))
    odd = tuple(sorted({rank for each in differences for rank in each.odd_ranks}))
    weights, buffers = (len(everyone[0].get(kind, ())) for kind in _ARRAYS)
    return RanksReport(len(everyone), odd, differences, weights, None, buffers, tuple(awaiting))


def _awaits_broadcast(difference: RankDifference, everyone: Sequence[Facts]) -> bool:
    """Whether a broadcast will end the difference. It sets values, but no dtype or shape."""
    layouts = {digest.rpartition(" ")[0] for digest in difference.values}
    is_broadcast = all(difference.name in facts.get(_AWAITING, ()) for facts in everyone)
    return difference.kind == "buffers" and is_broadcast and len(layouts) == 1


def _differences(kind: str, everyone: Sequence[Facts]) -> Iterator[RankDifference]:
    tables = [facts.get(kind, {}) for facts in everyone]
    for name in dict.fromkeys(name for table in tables for name in table):
        values = [table.get(name) for table in tables]
        if kind in _ARRAYS:
            values = [value or _ABSENT for value in values]
        # A library that only some ranks have imported, for their logs, has no values elsewhere.
        usual = Counter(value for value in values if value is not None).most_common(1)[0][0]
        if odd := tuple(rank for rank, value in enumerate(values) if value not in (usual, None)):
            yield RankDifference(kind, name, tuple(value or "not in use" for value in values), odd)


def _builds() -> dict[str, str]:
    here = current.in_brief(current.loaded_builds())
    facts = {"python": here.python.version, "machine": here.system.machine}
    for install in here.libraries:
        name, build = str(install.library), dict(install.build)
        if reason := build.pop("unknown", None):
            text = f"compare_ranks() compares only {name}'s version: {reason}."
            lock_state.warn_once(Message(text, code="build-unknown"))
        facts[name] = f"{facts.get(name, '')} {install.version}".strip()
        facts.update({f"{name} {key}": str(value) for key, value in build.items()})
    return facts


def _settings() -> dict[str, str]:
    report = status()
    facts = {"locked": str(report.locked), "seed": str(report.seed), "threads": str(report.threads)}
    for control in report.controls:
        # Which BLAS are loaded and how many generators are registered follow a rank's own work.
        has_value = control.name not in ("native.threads", "python.registered")
        if control.state != "pending":
            facts[control.name] = f"{control.state} {control.value * has_value}".strip()
    return facts


def _mapped(model: object, convert: Callable[[object], object]) -> object:
    if isinstance(model, dict):
        return {name: _mapped(part, convert) for name, part in model.items()}
    if isinstance(model, (list, tuple, Iterator)):
        return [_mapped(part, convert) for part in model]
    return convert(model)


def _state_of(model: object) -> Facts:
    if model is None:
        return {"weights": {}}
    libraries, parts = loaded_libraries(), _mapped(model, lambda part: part)  # reads iterators once
    broadcast = {id(each) for library in libraries for each in library.ranks.awaiting_broadcast()}

    def weights(part: object) -> object:
        found = (library.weights.parameters(part) for library in libraries)
        return next((each for each in found if each is not None), part)

    def buffers(part: object) -> Mapping[str, object]:
        found = (library.weights.buffers(part) for library in libraries)
        return next((each for each in found if each is not None), {})

    def marks(part: object) -> dict[str, bool]:
        return {name: True for name, each in buffers(part).items() if id(each) in broadcast}

    try:
        state = {
            "weights": _digests(_mapped(parts, weights)),
            "buffers": _digests(_mapped(parts, buffers)),
            _AWAITING: _digests(_mapped(parts, marks)),
        }
    except UsageTypeError as error:
        raise UsageTypeError(
            f"A {type_name(model)} has weights that cannot be read. Pass a model, several in a "
            "list or a dict, or arrays.",
            code="unreadable-weights",
        ) from error
    if not (state["weights"] or state["buffers"]):
        raise UsageTypeError("The model has no weights.", code="unreadable-weights")
    return state


def _digests(arrays: object) -> dict[str, str]:
    digests = {}
    for place, leaf in flatten(arrays).items():
        if isinstance(leaf, Array):
            digests[place] = f"{leaf.dtype}{list(leaf.data.shape)} {sha256(leaf)[:16]}"
        elif leaf.is_result:
            digests[place] = repr(leaf.value)
    return {_plain_name(place): digest for place, digest in digests.items()}


def _plain_name(place: str) -> str:
    name = place.removeprefix("output")
    is_one_key = name.startswith("['") and name.endswith("']") and name.count("[") == 1
    return name[2:-2] if is_one_key else name or "the model"
