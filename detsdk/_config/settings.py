"""What one call of lock() asks for, after every source has been consulted."""

from __future__ import annotations

from dataclasses import dataclass

SEEDS = "seeds"
HASH_ORDER = "hash-order"
FILE_ORDER = "file-order"
THREADS = "threads"
CHILDREN = "children"
AUDIT = "audit"
GROUPS = (SEEDS, HASH_ORDER, FILE_ORDER, THREADS, CHILDREN, AUDIT)

OPTIONS = (
    "seed",
    "threads",
    "ops",
    "tf32",
    "strict",
    "portable",
    "skip",
    "exempt",
    "include",
    "nnpack",
    "onednn",
    "cudnn",
    "fill_memory",
)
OPTION_VARIABLES = {option: f"DETSDK_{option.upper()}" for option in OPTIONS}


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    threads: int = 1
    threads_given: bool = False
    #: Given, or else asked for by the program or its environment.
    threads_chosen: bool = False
    ops: str = "raise"
    tf32: bool | None = None
    nnpack: bool | None = None
    onednn: bool | None = None
    cudnn: bool | None = None
    fill_memory: bool | None = None
    strict: bool = False
    portable: bool = False
    skip: frozenset[str] = frozenset()
    exempt: frozenset[str] = frozenset()
    include: frozenset[str] = frozenset()

    @property
    def seed_in_use(self) -> int | None:
        return None if SEEDS in self.skip else self.seed

    @property
    def threads_in_use(self) -> int | None:
        return None if THREADS in self.skip else self.threads

    def skips(self, control: str, group: str | None = None) -> bool:
        """Whether a control is skipped by its own name, its library's or its group's."""
        return not self.skip.isdisjoint((control, control.partition(".")[0], group))
