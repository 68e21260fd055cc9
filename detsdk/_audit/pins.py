"""Constraints that move an environment away from its `error` advisories."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from detsdk._audit import catalogue, releases
from detsdk._audit.advisory import Advisory
from detsdk._audit.matching import findings_for
from detsdk._environment import interpreter, inventory, packages
from detsdk._environment.damage import is_met, requirements_of
from detsdk._environment.model import Environment, Install
from detsdk._environment.versions import is_affected, padded, release_of
from detsdk._render.text import printable


@dataclass(frozen=True)
class Pins:
    """The text of a constraints file, and the packages that it is about."""

    text: str
    moved: tuple[str, ...]
    #: Packages that have no release to move to.
    stuck: tuple[str, ...]


def pins_for(python: str | None = None, folders: Sequence[Path] = ()) -> Pins:
    """Return the constraints that move an interpreter's packages to releases without an error."""
    by_id = {each.id: each for each in catalogue.load(folders).heeded if each.severity == "error"}
    target = interpreter.find(python)
    installed = inventory.take(target, builds=False)
    mover = _Mover(target, installed, by_id)
    bad = [each for each in installed.libraries if mover.errors_of(each)]
    blocks = {each.package: mover.block(each) for each in bad if each.package not in mover.moved}
    if mover.unlisted and len(mover.unlisted) == len(blocks):
        raise mover.unlisted[0]
    stuck = tuple(name for name, lines in blocks.items() if lines[-1].startswith("#"))
    moved = tuple(name for name in blocks if name not in stuck)
    system = f"{installed.system.name} {installed.system.machine}"
    origin = f"Written by `detsdk pin` for Python {installed.python.version} on {system}."
    heading = _comments(_verdict(moved, stuck), origin)
    text = "\n\n".join("\n".join(lines) for lines in (heading, *blocks.values()))
    return Pins(text + "\n", moved, stuck)


def _verdict(moved: Sequence[str], stuck: Sequence[str]) -> str:
    sentences = [
        moved and f"These pins move {', '.join(moved)} away from known errors.",
        stuck and f"No release without an error was found for {', '.join(stuck)}.",
    ]
    nothing = "No installed package has a known error, so none has to move."
    return " ".join(map(str, filter(None, sentences))) or nothing


def nearest(version: str | None, candidates: Sequence[Version]) -> Version:
    """Return the nearest release: in the same series, else in the closest; upwards in a tie."""
    release = release_of(version)
    if release is None:
        return max(candidates)
    own = Version(".".join(map(str, release)))

    def distance(candidate: Version) -> tuple[int, int, bool]:
        length = max(len(release), len(candidate.release))
        pairs = zip(padded(release, length), padded(candidate.release, length))
        gaps = [(-place, abs(a - b)) for place, (a, b) in enumerate(pairs) if a != b]
        return (*(gaps[0] if gaps else (-length, 0)), candidate < own)

    below = max((each for each in candidates if each < own), default=None)
    above = min((each for each in candidates if each >= own), default=None)
    return min(filter(None, (below, above)), key=distance)


@dataclass
class _Mover:
    """Chooses a new release for each bad package, and writes its lines."""

    target: interpreter.Interpreter
    host: Environment
    errors: Mapping[str, Advisory]
    #: Those that an earlier block has pinned.
    moved: set[str] = field(default_factory=set)
    unlisted: list[releases.UnlistedError] = field(default_factory=list)

    def errors_of(self, install: Install) -> list[Advisory]:
        found = findings_for(install, self.errors.values(), self.host)
        return [self.errors[each.id] for each in found]

    def block(self, install: Install) -> list[str]:
        faults, package, python = self.errors_of(install), install.package, self.host.python.version
        lines = [f"{package} {install.version} has {each.id}: {each.title}" for each in faults]
        names = [name for each in faults for name in each.released_with]
        others = [each for each in self.host.packages if packages.matches(each, names)]
        others = [each for each in others if each != package]
        try:
            listed = releases.available(package, python)
        except releases.UnlistedError as error:
            self.unlisted.append(error)
            return _comments(*lines, error.message, *(each.fix for each in faults))
        for name in others[:]:
            try:
                listed = sorted({*listed} & {*releases.available(name, python)})
            except releases.UnlistedError:
                others.remove(name)
                lines.append(f"pip lists no release of {name}, which has to move too.")
        needs = [each for each in self._needs if each[0] not in others]
        needs = [each for each in needs if packages.normalised(each[1].name) == package]
        good = [each for each in listed if not self.errors_of(replace(install, version=str(each)))]
        doubts = {each: list(_doubts(install, each, faults, needs)) for each in good}
        while good:
            chosen = nearest(install.version, [each for each in good if not doubts[each]] or good)
            if releases.suits(package, chosen, python):
                self.moved.update(others)
                pins = [f"{name}=={chosen}  # it is released with {package}" for name in others]
                own = f"{package}=={chosen}  # the nearest release without an error"
                return [*_comments(*lines, *doubts[chosen]), own, *pins]
            good.remove(chosen)
        none = f"No release of {package} for Python {python} is free of errors."
        return _comments(*lines, none, *(each.fix for each in faults))

    @functools.cached_property
    def _needs(self) -> list[tuple[str, Requirement]]:
        found = packages.find(["*"], map(Path, self.target.site.path))
        markers = self.target.markers
        return [(name, each) for name, at in found.items() for each in requirements_of(at, markers)]


def _doubts(
    install: Install,
    version: Version,
    faults: Sequence[Advisory],
    needs: Sequence[tuple[str, Requirement]],
) -> Iterator[str]:
    for name, needed in needs:
        if not is_met(needed, str(version)):
            yield f"{name} asks for {needed.name}{needed.specifier}, so it has to move too."
    end = "last" if is_affected(install.version, [f"<{version.base_version}"]) else "first"
    for fault in faults:
        if end in fault.unknown_ends:
            yield f"The {end} release with {fault.id} is not known, so {version} may have it too."


def _comments(*sentences: str) -> list[str]:
    """Return comment lines, in which an advisory's text can neither start nor continue a line."""
    wrapped = [textwrap.wrap(printable(each), 98, break_on_hyphens=False) for each in sentences]
    return [f"# {line}".rstrip("\\") for lines in wrapped for line in lines]
