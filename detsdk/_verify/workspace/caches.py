"""Which files are caches and not results, and carrying them from one run to the next."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping

from detsdk._verify.workspace.interface import Change


class Caches:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._held: list[str] = []

    def marked(self, changes: list[Change]) -> list[Change]:
        return [
            dataclasses.replace(each, is_cache="__pycache__" in each.path.split(os.sep))
            for each in changes
        ]

    def lasting(self, changes: list[Change]) -> list[Change]:
        return [
            each
            for each in changes
            if each.is_cache and each.kind == "file" and "site-packages" in each.path
        ]

    def would_grow(self, lasting: list[Change]) -> bool:
        return False

    def take(self, lasting: list[Change]) -> None:
        os.makedirs(self._folder, exist_ok=True)
        for each in lasting:
            os.rename(str(each.stored), f"{self._folder}/{len(self._held)}")
            self._held.append(each.path)

    def begin(self, environment: Mapping[str, str]) -> None:
        self._environment = environment

    def lend(self, prepare: Callable[[str], str]) -> None:
        for number, path in enumerate(self._held):
            parent, name = os.path.split(path)
            os.rename(f"{self._folder}/{number}", os.path.join(prepare(parent), name))
        self._held = []
