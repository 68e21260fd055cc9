"""`detsdk pin`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Optional

import typer

from detsdk._cli import console, flags
from detsdk._system.files import check_working_directory, write_atomically
from detsdk.errors import UsageError

_RECIPE = typer.Argument(None, metavar="[RECIPE]", hidden=True)
_OUTPUT = typer.Option(
    "constraints.txt", "-o", "--output", metavar="FILE", help="The file to write; - only prints."
)
_FORCE = typer.Option(False, "--force", help="Replace the file if it exists.")


def pin(
    recipe: Optional[str] = _RECIPE,
    output: str = _OUTPUT,
    force: bool = _FORCE,
    python: Optional[str] = flags.PYTHON,
    advisories: Optional[list[str]] = flags.ADVISORIES,
) -> int:
    """Write a list of library versions that avoid the known errors.

    With a RECIPE, which is a name from `detsdk recipes`, it writes that tested set instead.
    Exit status 1 means that some package has no release to move to.
    """
    from detsdk._audit.pins import Pins, pins_for
    from detsdk._audit.recipes import recipe_named

    with console.working():
        check_working_directory()
        if not os.path.basename(output):
            raise UsageError(f"-o must name a file, not {output!r}.", code="bad-option")
        if recipe is None:
            pins = pins_for(python, [Path(each) for each in advisories or ()])
        elif python or advisories:
            message = "A recipe is fixed, so --python and --advisories cannot go with it."
            raise UsageError(message, code="conflicting-options")
        else:
            pins = Pins(recipe_named(recipe).text, (recipe,), ())
        if output != "-" and not _is_stdout(output):
            _write(Path(output), pins.text, force=force)
    console.show(pins.text.rstrip())
    sys.stdout.flush()
    if output != "-":
        how = f" Install it with: pip install -r {shlex.quote(output)}" if pins.moved else ""
        console.remark(f"wrote {output}.{how}")
    if pins.stuck:
        console.remark(f"no release is free of errors: {', '.join(pins.stuck)}.")
    return console.EXIT_FAILED if pins.stuck else 0


def _is_stdout(name: str) -> bool:
    """Whether the file is where stdout goes, as in `detsdk pin > constraints.txt`."""
    return os.path.exists(name) and os.path.samestat(os.stat(name), os.fstat(1))


def _write(path: Path, text: str, *, force: bool) -> None:
    data = text.encode()
    if os.path.exists(path):
        if not path.is_file():
            raise UsageError(f"{path} is not a file. Name one with -o.", code="file-exists")
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            return
        if not force:
            message = f"{path} exists. Name another file with -o, or pass --force."
            raise UsageError(message, code="file-exists")
    write_atomically(path, data)
