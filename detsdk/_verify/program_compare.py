"""How two runs of a program differ."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from detsdk._verify import files
from detsdk._verify.compare import excerpts
from detsdk._verify.difference import Difference
from detsdk._verify.pairing import pair_files
from detsdk._verify.program_runs import Run

_HEADER = "first lines that only run 1 wrote, taken for a header"
_ONLY_ONE = "written by only one run; delete any cache that later runs read"


@dataclass
class Comparison:
    #: By the first run's names.
    compared: list[str] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    #: The files that were left out, by the reason.
    ignored: dict[str, list[str]] = field(default_factory=dict)
    renamed: list[tuple[str, str]] = field(default_factory=list)
    #: It does not count, since progress bars and timestamps belong there.
    on_stderr: Difference | None = None


def compare_runs(first: Run, latest: Run) -> Comparison:
    """The latest run's files must still be on disk."""
    result = Comparison(on_stderr=_compare_stream("stderr", first, latest))
    if difference := _compare_stream("stdout", first, latest):
        result.differences.append(difference)
    if difference or (first.folder / "stdout").stat().st_size:
        result.compared.append("stdout")
    if first.logs:
        result.ignored["logs"] = first.logs
    _compare_files(result, first.written or {}, latest.written or {})
    return result


def _compare_files(
    result: Comparison, ours: dict[str, files.Written], theirs: dict[str, files.Written]
) -> None:
    pairs = pair_files(ours, theirs)
    for path, other in sorted(pairs.items()):
        result.compared.append(path)
        name, a, b = f"{path} (later {other})", ours[path], theirs[other]
        if path == other:
            name = path
            if parts := files.appended_parts(path, a, b):
                if parts[0].size_before > a.size_before:
                    result.ignored.setdefault(_HEADER, []).append(path)
                name, (a, b) = f"What is added to {path}", parts
        if a.digest != b.digest:
            result.differences.append(Difference(name, "different", "contents", str(a), str(b)))
    result.renamed = [(path, other) for path, other in sorted(pairs.items()) if path != other]
    only_ours, only_theirs = ours.keys() - pairs.keys(), theirs.keys() - pairs.values()
    if only_ours and only_theirs:
        names = min(only_ours), min(only_theirs)
        result.differences.append(Difference("The set of files", "different", "contents", *names))
    elif only_ours or only_theirs:
        result.ignored[_ONLY_ONE] = sorted(only_ours | only_theirs)


def _compare_stream(name: str, first: Run, second: Run) -> Difference | None:
    with (first.folder / name).open("rb") as one, (second.folder / name).open("rb") as other:
        for number, lines in enumerate(itertools.zip_longest(one, other), 1):
            if lines[0] != lines[1]:
                a, b = excerpts(*map(_shown, lines))
                return Difference(f"{name}, line {number}", "different", "contents", a, b)
    return None


def _shown(line: bytes | None) -> str:
    if line is None:
        return "(the end)"
    return line.decode(errors="backslashreplace").removesuffix("\n")
