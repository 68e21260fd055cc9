"""Requirements and constraints files.

pip has no public parser, and the copies of it refuse its newer options, Windows paths and a
comment in another encoding.
"""

from __future__ import annotations

import functools
import optparse
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from packaging.requirements import Requirement

from detsdk._audit.requirements.addresses import NAMED, PLACE, name_and_version
from detsdk._audit.requirements.parsed import NO_VERSION, Line, ParsedFile, lines_of
from detsdk._system.toml import read_text
from detsdk.errors import UsageError

_DEEPEST = 100
_LONGEST, _LONGEST_WITH_OPTIONS = 10_000, 100_000  # the latter has room for a thousand hashes
_COMMENT = re.compile(r"(?:^|\s)#.*")
_OPTIONS_START = re.compile(r"(?:^|\s)--?[A-Za-z]")
_WITH_VALUE = (
    "-r --requirement, -c --constraint, -e --editable, -i --index-url --pypi-url, -f --find-links, "
    "-C --config-settings, --extra-index-url, --no-binary, --only-binary, --trusted-host, --hash, "
    "--use-feature, --global-option, --install-option, --all-releases, --only-final"
)
_SWITCHES = "--no-index --prefer-binary --require-hashes --pre"


class _Parser(optparse.OptionParser):  # as pip does, so that `-rbase.txt` and `--index` work
    def error(self, msg: str) -> NoReturn:
        raise ValueError(msg)


@functools.cache
def _parser() -> _Parser:
    parser = _Parser(add_help_option=False)
    for names in _WITH_VALUE.split(", "):
        parser.add_option(*names.split(), action="append")
    for name in _SWITCHES.split():
        parser.add_option(name, action="store_true")
    return parser


class PipFiles:
    """A reader of pip's format, which reads each file once, however often it is included."""

    def __init__(self, parsed: ParsedFile, group: str = "") -> None:
        self._parsed, self._group = parsed, group
        self._open: dict[str, Path] = {}
        self._done: set[str] = set()

    def read(self, path: Path) -> None:
        # A comment in another encoding must not stop the file from being read.
        text = read_text(path, errors="replace")
        real = os.path.realpath(path)
        self._open[real] = path
        for line in _logical_lines(path, text):
            self.take(line)
        del self._open[real]
        self._done.add(real)

    def take(self, line: Line) -> None:
        """Add one line: a requirement, options, or both."""
        start = _OPTIONS_START.search(line.text)
        requirement = line.text[: start.start()] if start else line.text
        if start:
            with self._parsed.reading(line):
                self._take_with_options(requirement, line)
        else:
            self._add(requirement, line)

    def _take_with_options(self, requirement: str, line: Line) -> None:
        if len(line.text) > _LONGEST_WITH_OPTIONS:
            raise ValueError("it is too long to be a requirement")
        options, rest = _parser().parse_args(_words(line.text[len(requirement) :]))
        if options.editable:  # the rest is a marker, or a path with spaces
            self._add(" ".join([options.editable[0], *rest]), line, is_editable=True)
        elif rest:
            self._parsed.refuse(line, "it has words that belong to no option")
        if requirement:
            self._add(requirement, line)
        for name in *(options.requirement or ()), *(options.constraint or ()):
            self.include(name, line)
        if any(url.rstrip("/").endswith("/whl/cpu") for url in options.index_url or ()):
            self._parsed.is_cpu_only = True

    def _add(self, text: str, line: Line, *, is_editable: bool = False) -> None:
        """Add one requirement: a name with a range, an address, or a path."""
        text, parsed = text.strip(), self._parsed
        with parsed.reading(line):
            if len(text) > _LONGEST:
                raise ValueError("it is too long to be a requirement")
            named = NAMED.fullmatch(text)
            if not (named or is_editable or PLACE.match(text)):
                needed = Requirement(text)
                markers = [str(needed.marker)] if needed.marker else []
                parsed.add(needed.name, str(needed.specifier), line, markers, group=self._group)
                return
            place, *markers = re.split(r"\s+;\s*|;\s+", named[2] if named else text, maxsplit=1)
            if "://" not in place and re.search(r"[<>=!~]=", place):
                raise ValueError("it is neither a path nor a requirement")
            name, version = name_and_version(place)
            if version is None:
                parsed.note(line, NO_VERSION)
            if name := named[1] if named else name:
                parsed.add(
                    name, f"=={version}" if version else "", line, markers, group=self._group
                )

    def include(self, name: str, line: Line) -> None:
        name = re.sub(r"^file:(//)?", "", name)
        if "://" in name:
            self._parsed.refuse(line, "detsdk does not download an included file")
            return
        folder = Path(line.file).parent
        path = folder / name if os.path.exists(folder / name) else folder / name.replace("\\", "/")
        if not os.path.isfile(path):
            self._parsed.refuse(line, "there is no such file")
            return
        real, place = os.path.realpath(path), f"{line.file}:{line.number}"
        if real in self._open:
            chain = " -> ".join(map(str, [*self._open.values(), path]))
            message = f"{place}: these files include each other in a loop: {chain}."
            raise UsageError(message, code="bad-requirements")
        if len(self._open) > _DEEPEST:
            message = f"{place}: includes are nested more than {_DEEPEST} deep."
            raise UsageError(message, code="bad-requirements")
        if real not in self._done:
            tidy = os.path.normpath(path)  # differs from `path` only behind a link
            self.read(Path(tidy) if os.path.realpath(tidy) == real else path)


def _words(text: str) -> list[str]:
    """Split options into words. A backslash is part of a path, and a marker keeps its quotes."""
    text, sign, marker = text.partition("; ")
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return [*lexer, *([sign + marker] if sign else [])]


def _logical_lines(path: Path, text: str) -> Iterator[Line]:
    """Yield lines without comments, with continued ones joined under the number of their first."""
    parts: list[str] = []
    first = 0
    # pip also ends a line at a form feed and its relatives, which editors do not count.
    numbered = enumerate([*lines_of(text), ""], 1)
    for number, physical in (
        (n, part) for n, line in numbered for part in line.splitlines() or [""]
    ):
        content = without_comment(physical)
        first = first if parts else number
        parts.append(content.removesuffix("\\"))
        if not content.endswith("\\"):
            if joined := "".join(parts).strip():
                yield Line(str(path), first, joined)
            parts = []


def without_comment(text: str) -> str:
    # Joining two files leaves a byte-order mark in the middle.
    return _COMMENT.sub("", text.lstrip("\ufeff")).rstrip()
