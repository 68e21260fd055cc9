"""The tested stacks: requirements files whose first comments are "Key: value" lines."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from detsdk.errors import UsageError, choices_hint

_PACKAGE = Path(__file__).parent.parent


@dataclass(frozen=True)
class Recipe:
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
    # The wheel has them inside the package, and a checkout beside it.
    folder = (
        _PACKAGE / "_recipes" if (_PACKAGE / "_recipes").is_dir() else _PACKAGE.parent / "recipes"
    )
    return [_read(path) for path in sorted(folder.glob("*.txt"), key=lambda path: path.stem)]


def recipe_named(name: str) -> Recipe:
    recipes = {each.name: each for each in all_recipes()}
    if name.lower() not in recipes:
        raise UsageError(f"There is no recipe {name!r}. {choices_hint(name.lower(), recipes)}")
    return recipes[name.lower()]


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
