"""One requirement, as pip takes it: a name with a range, an address, or a path."""

from __future__ import annotations

import re
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from detsdk._audit.requirements.parsed import Line, ParsedFile

_NAME = r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"
_ARCHIVES = r"\.(?:whl|zip|tgz|tar\.gz|tar\.bz2|tar\.xz)"
_NAMED = re.compile(rf"({_NAME})\s*(?:\[[^\]]*\])?\s*@\s*(\S.*)", re.ASCII)
_PLACE = re.compile(
    r"[\w+]+://|(?:file|git\+\w+):|\.|~[/\\]|\$\{\w+\}[/\\]|[\w.-]*[/\\]|[A-Za-z]:[/\\]"
    rf"|[\w.+-]+{_ARCHIVES}\b"
)
_REPOSITORY = re.compile(r"(?:\w+\+\w+://[^/]*/([^@]+)(?:@(.+))?|\w+://[^/]+/(.+)/archive/(.+))")
_TAG = re.compile(
    rf"(?:refs/tags/)?(?:[a-z]+-)?v?(\d+(?:\.\d+)+(?:(?:a|b|rc|\.post|\.dev)\d+)*)(?:{_ARCHIVES})?"
)
_REPOSITORY_NAMES = {"pytorch": "torch", "opencv": "opencv-python"}
_LONGEST = 10_000


def add_requirement(
    parsed: ParsedFile, text: str, line: Line, *, group: str = "", is_editable: bool = False
) -> None:
    """Add one requirement, or a note on why it cannot be audited."""
    text = text.strip()
    if len(text) > _LONGEST:
        parsed.refuse(line, "it is too long to be a requirement")
        return
    named = _NAMED.fullmatch(text)
    if named or is_editable or _PLACE.match(text):
        place, *markers = re.split(r"\s+;\s*|;\s+", named[2] if named else text, maxsplit=1)
        if "://" not in place and re.search(r"[<>=!~]=", place):
            parsed.refuse(line, "it is neither a path nor a requirement")
            return
        name, version = name_and_version(place)
        name = named[1] if named else name
        if version is None:
            parsed.note(line, "its version and its own requirements are not known from here")
        if name:
            parsed.add(name, f"=={version}" if version else "", line, markers, group=group)
        return
    try:
        needed = Requirement(text)
    except (InvalidRequirement, RecursionError) as error:
        parsed.refuse(line, str(error).partition("\n")[0][:200])
        return
    markers = [str(needed.marker)] if needed.marker else []
    parsed.add(needed.name, str(needed.specifier), line, markers, group=group)


def name_and_version(place: str) -> tuple[str | None, str | None]:
    """What an address or a path says of the package there."""
    address, _, fragment = unquote(place).partition("#")
    address = re.sub(r"\[[^\]]*\]$", "", address.partition("?")[0]).rstrip("/")
    last = re.split(r"[/\\]", address)[-1]
    egg = re.search(rf"(?:^|&)egg=({_NAME})", fragment, re.ASCII)
    if repository := _REPOSITORY.fullmatch(address):
        name = (repository[1] or repository[3]).rpartition("/")[2].removesuffix(".git")
        name = egg[1] if egg else _REPOSITORY_NAMES.get(name, name)
        return name, version_of_tag(repository[2] or repository[4] or "")
    try:
        # packaging knows only the two usual endings of a source archive.
        parse = parse_wheel_filename if last.endswith(".whl") else parse_sdist_filename
        name, version, *_ = parse(re.sub(r"\.(tgz|tar\.bz2|tar\.xz)$", ".tar.gz", last))
    except ValueError:
        return egg[1] if egg else None, None
    return name, str(version)


def version_of_tag(tag: str) -> str | None:
    match = _TAG.fullmatch(tag)
    return match[1] if match else None
