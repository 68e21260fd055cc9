import os
import shlex
import sys
from pathlib import Path
from typing import Optional

import typer

from detsdk._cli import common
from detsdk._render.text import printable
from detsdk._system.files import write_atomically
from detsdk.errors import UsageError

_RECIPE = typer.Argument(None, help="A name from `detsdk recipes`.", show_default=False)
_OUTPUT = typer.Option(
    "constraints.txt", "-o", "--output", metavar="FILE", help="The file to write; - only prints."
)
_FORCE = typer.Option(False, "--force", help="Replace the file if it exists.")


def pin(
    recipe: Optional[str] = _RECIPE,
    output: str = _OUTPUT,
    force: bool = _FORCE,
    python: Optional[str] = common.PYTHON,
    advisories: Optional[list[str]] = common.ADVISORIES,
) -> None:
    """Write pins that avoid the known errors, or a tested recipe.

    Exit status 1 means that some package has no release to move to.
    """
    from detsdk._audit.pins import Pins, pins_for
    from detsdk._audit.recipes import recipe_named

    common.clean_up_when_terminated()
    with common.usage_errors():
        common.check_working_directory()
        if not os.path.basename(output):
            raise UsageError(f"-o must name a file, not {output!r}.")
        if recipe is None:
            pins = pins_for(python, [Path(each) for each in advisories or ()])
        elif python or advisories:
            raise UsageError("A recipe is fixed, so --python and --advisories cannot go with it.")
        else:
            pins = Pins(recipe_named(recipe).text, (recipe,), ())
        if output != "-" and not _is_stdout(output):
            _write(Path(output), pins.text, force=force)
    common.show(pins.text.rstrip())
    sys.stdout.flush()
    if output != "-":
        how = f" Install it with: pip install -r {shlex.quote(output)}" if pins.moved else ""
        print(printable(f"detsdk: wrote {output}.{how}"), file=sys.stderr)
    if pins.stuck:
        print(f"detsdk: no release is free of errors: {', '.join(pins.stuck)}.", file=sys.stderr)
        raise typer.Exit(common.EXIT_FAILED)


def _is_stdout(name: str) -> bool:
    """As in `detsdk pin > constraints.txt`."""
    return os.path.exists(name) and os.path.samestat(os.stat(name), os.fstat(1))


def _write(path: Path, text: str, *, force: bool) -> None:
    data = text.encode()
    if os.path.exists(path):
        if not path.is_file():
            raise UsageError(f"{path} is not a file. Name one with -o.")
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            return
        if not force:
            raise UsageError(f"{path} exists. Name another file with -o, or pass --force.")
    write_atomically(path, data)
