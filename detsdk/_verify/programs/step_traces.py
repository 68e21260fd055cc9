from detsdk._blame.divergence import Divergence
from detsdk._lock.program import Program
from detsdk._receipt.reader import Receipt


def command_for(own: Receipt, found: Divergence, program: Program) -> str:
    """What to do next."""
    return "Apply the fix, and verify again."
