"""The tested stacks: requirements files whose first comments are "Key: value" lines."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from detsdk._render.document import Document, Section
from detsdk._render.report import count
from detsdk.errors import UsageError, choices_hint

_PACKAGE = Path(__file__).parent.parent
#: The wheel has them inside the package, and a checkout beside it.
_FOLDERS = _PACKAGE / "_recipes", _PACKAGE.parent / "recipes"


@dataclass(frozen=True)
class Recipe:
    """A set of pins that is known to work together, and has no `error` advisory."""

    name: str
    title: str
    pythons: tuple[str, ...]
    example: str
    #: The reason for each requirement.
    pins: dict[str, str]
    #: By id: what its probe gives on Linux x86-64, or "some machines".
    remaining: dict[str, str]
    text: str


def all_recipes() -> list[Recipe]:
    """Return every recipe, by name."""
    folder = next(filter(Path.is_dir, _FOLDERS))
    return [_read(path) for path in sorted(folder.glob("*.txt"), key=lambda path: path.stem)]


def recipe_named(name: str) -> Recipe:
    """Return the recipe of that name, in upper or lower case."""
    recipes = {each.name: each for each in all_recipes()}
    if name.lower() not in recipes:
        message = f"There is no recipe {name!r}. {choices_hint(name.lower(), recipes)}"
        raise UsageError(message, code="unknown-recipe")
    return recipes[name.lower()]


def listing() -> Document:
    """Return the list of recipes, for people."""
    recipes = all_recipes()
    step = "Run `detsdk pin NAME` to write one to constraints.txt, with the reason for each pin."
    verdict = f"{count(len(recipes), 'tested set')} of versions have no known error."
    return Document(verdict, [*map(_section, recipes)], step)


def _section(recipe: Recipe) -> Section:
    rows = {"Python": recipe.pythons, "pins": recipe.pins, "milder faults": recipe.remaining}
    listed = [(label, ", ".join(names) or "none known") for label, names in rows.items()]
    return Section(f"{recipe.name}: {recipe.title}", listed)


def _read(path: Path) -> Recipe:
    text = path.read_text("utf-8")
    fields = dict(re.findall(r"^# (\w+): (.*)", text, re.MULTILINE))
    return Recipe(
        name=path.stem,
        title=fields["Recipe"],
        pythons=tuple(re.findall(r"3\.\d+", fields["Python"])),
        example=fields["Example"],
        pins=dict(re.findall(r"^([^#\n]+)  # (.*)", text, re.MULTILINE)),
        remaining=dict(re.findall(r"^# Remains: (\S+) \((.*)\)", text, re.MULTILINE)),
        text=text,
    )
