"""A TOML file with the lines that its values are on, which the parser does not give."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from detsdk._audit.requirements.parsed import Line, lines_of
from detsdk._system.toml import parse_toml, read_text
from detsdk.errors import UsageError

_KINDS: dict[type, str] = {dict: "a table", list: "a list"}


class TomlFile:
    """A parsed TOML file that can find the line of a key or a string."""

    def __init__(self, path: Path) -> None:
        text = read_text(path)
        self.path = path
        self.data = parse_toml(text, path)
        self.lines = lines_of(text)

    def get(self, kind: type, *keys: str) -> Any:
        """The table or list under the keys, or an empty one."""
        value: Any = self.data
        for depth, key in enumerate(keys, 1):
            wanted = kind if depth == len(keys) else dict
            value = value.get(key, wanted())
            if not isinstance(value, wanted):
                line = self.find_keys(*keys[:depth])
                name = ".".join(keys[:depth])
                message = f"{line.file}:{line.number}: {name} must be {_KINDS[wanted]}."
                raise UsageError(message, code="bad-requirements")
        return value

    def find(self, pattern: str, start: int = 1) -> Line:
        """The first line from `start` on that matches outside a comment; else that line itself."""
        search = re.compile(pattern).search
        for index in range(start - 1, len(self.lines)):
            text = self.lines[index]
            if (match := search(text)) and not re.search(r"(^|\s)#", text[: match.start()]):
                return Line(str(self.path), index + 1, text.strip())
        return Line(str(self.path), start, self.lines[start - 1].strip())

    def find_keys(self, *keys: str) -> Line:
        """Where a nested key is, be it in a header, dotted or inline."""
        whole, above = (rf"^\s*\[{re.escape('.'.join(each))}\]" for each in (keys, keys[:-1]))
        if re.match(whole, (line := self.find(whole)).text):
            return line
        line = self.find(above)
        for key in keys[-1:] if re.match(above, line.text) else keys:
            pattern = rf"""(?:^|[\[.{{,])\s*["']?{re.escape(key)}["']?\s*[=.\]]"""
            line = self.find(pattern, line.number)
        return line

    def find_string(self, value: object, start: int) -> Line:
        # The file may have escaped its quotes.
        parts = map(re.escape, re.split(r"""["'\\]""", str(value)))
        line = self.find(r"""["']""" + r"""\\?["'\\]""".join(parts) + r"""["']""", start)
        return Line(line.file, line.number, str(value))
