"""Which tests run where, for those that carry no marker of their own.

An entry is a file's name, or `file::test`. test_project.py fails at one that names nothing.
"""

from pathlib import Path

_LINES = Path(__file__).with_name("slow.txt").read_text().splitlines()

#: The entries that conftest.py gives each marker.
MARKED = {
    "slow": {line for line in _LINES if line and not line.startswith("#")},
    # They patch the standard library's insides, or read bytecode.
    "by_version": {
        "test_children.py",
        "test_divergence.py",
        "test_generators.py",
        "test_golden_draws.py",
        "test_hash_order.py",
        "test_lock.py",
    },
    "newest_tensorflow_only": {
        "test_golden_draws.py",
        "test_loaders.py",
        "test_pools.py",
        "test_ranks.py",
        "test_snapshots.py",
    },
}


def markers_of(file, test):
    return [name for name, entries in MARKED.items() if entries & {file, f"{file}::{test}"}]


def stale(entries, folder):
    """The entries that name no file in the folder, or no test in their file."""

    def exists(entry):
        file, _, test = entry.partition("::")
        sources = [path.read_text(encoding="utf-8") for path in folder.rglob(file)]
        return any(not test or f"def {test}(" in source for source in sources)

    return sorted(entry for entry in entries if not exists(entry))
