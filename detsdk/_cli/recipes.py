"""`detsdk recipes`."""

import json

from detsdk._cli import console, flags
from detsdk._render.document import Document, Section
from detsdk._render.report import JSON_FORMAT
from detsdk._render.text import to_text


def recipes(output: flags.Format = flags.FORMAT) -> int:
    """List the tested stacks that `detsdk pin NAME` writes."""
    from detsdk._audit.recipes import all_recipes

    if output is flags.Format.json:
        keys = "name", "title", "pythons", "pins", "remaining"
        listed = [{key: getattr(each, key) for key in keys} for each in all_recipes()]
        console.show(json.dumps({"format": JSON_FORMAT, "ok": True, "recipes": listed}, indent=2))
        return 0
    sections = [
        Section(
            f"{each.name}: {each.title}",
            [
                ("Python", ", ".join(each.pythons)),
                ("pins", ", ".join(each.pins)),
                ("remains", ", ".join(each.remaining) or "no advisory"),
            ],
        )
        for each in all_recipes()
    ]
    heading = "Tested stacks without an `error`. `detsdk pin NAME` writes one, with its reasons."
    console.show(to_text(Document(heading, sections)))
    return 0
