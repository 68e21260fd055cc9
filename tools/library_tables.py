"""The docs' tables of libraries and controls, in Markdown, made from the libraries' folders."""

from detsdk._contracts import CAPABILITIES
from detsdk._libraries import all_libraries


def _table(head, rows):
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _supports(library, capability):
    is_named = library.generator and capability in ("controls", "generators")
    has_controls = capability == "controls" and library.control_specs
    return library.has(capability) or is_named or has_controls


def support_table():
    """One row a library, with a column for each capability and the count of its advisories."""
    rows = [
        (
            library.title or library.name,
            *("yes" if _supports(library, each) else "" for each in CAPABILITIES),
            str(len(library.advisory_files()) or ""),
        )
        for library in all_libraries()
    ]
    return _table(("Library", *CAPABILITIES, "advisories"), rows)


def controls_table(name=None):
    """The controls of one library, or of all, in the order in which the lock reports them."""
    rows = [
        (f"`{spec.name}`", spec.group, spec.summary)
        for library in all_libraries()
        if name in (None, library.name)
        for spec in library.control_specs.values()
    ]
    return _table(("Control", "Group", "What it sets"), rows)


if __name__ == "__main__":
    print(support_table(), controls_table(), sep="\n\n")
