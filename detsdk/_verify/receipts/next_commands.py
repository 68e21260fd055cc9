"""The commands that trace the step in which two receipts diverge."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

from detsdk._config.settings import OPTION_VARIABLES
from detsdk._receipt.facts import LAUNCH
from detsdk._receipt.reader import DAMAGE, Receipt
from detsdk._verify.receipts.suspects import Run
from detsdk._verify.receipts.walk import Found

_FILES = "old.trace", "new.trace"
_VERSIONS = "with the old code", "with the new code"
#: The options that have a flag with a value. Any other goes by its variable.
_FLAGS = ("seed", "threads", "ops", "skip")


def tracing_commands(found: Found, program: Sequence[str] | None) -> tuple[str, ...]:
    """Empty if a receipt does not tell how it was run. `program` names the second run's."""
    sides = found.pair.sides
    shifts = found.pair.step_shifts if found.is_value else [each.shift for each in sides]
    steps = [found.step + found.is_value - each for each in shifts]
    receipts = [each.receipt for each in sides]
    if steps[0] != steps[1] or steps[0] > min(map(_last_step, receipts)):
        return ()
    try:
        words = [_words(each) for each in receipts]
        if program is not None:
            words = [list(program) if each in (words[1], []) else each for each in words]
        counts = [(_first(each, "environment", "lock") or {}).get("threads") for each in receipts]
        is_told = counts[0] != counts[1] and None not in counts
        starts = [_start(each, n if is_told else None) for each, n in zip(receipts, counts)]
        lines = [
            f"{start} --trace {file} --step {step} {shlex.join(own)}  # {version}"
            for start, file, step, own, version in zip(starts, _FILES, steps, words, _VERSIONS)
        ]
    except DAMAGE:  # an edited fact, of which the notes tell
        return ()
    return (*lines, f"detsdk compare {' '.join(_FILES)}") if all(words) else ()


def _last_step(receipt: Receipt) -> int:
    own = (each for key, each in receipt.series.items() if key.name is None and each.steps)
    return max((each.steps[-1] for each in own), default=0)


def _first(receipt: Receipt, kind: str, name: str) -> Any:
    return next(iter(Run(receipt, None).values(kind).get(name, ())), None)


def _words(receipt: Receipt) -> list[str]:
    script, *arguments = _first(receipt, "arguments", "command") or ["-c"]
    module = _first(receipt, LAUNCH, "module")
    if script.rpartition("/")[2] in ("-c", "-", ""):
        return []
    words = [*(["-m", module] if module else [script]), *arguments]
    ranks = _first(receipt, LAUNCH, "torchrun")
    return ["--", "torchrun", f"--nproc-per-node={ranks}", *words] if ranks else words


def _start(receipt: Receipt, threads: int | None) -> str:
    options = {**({"threads": str(threads)} if threads else {})}
    options.update(_first(receipt, LAUNCH, "options") or {})
    variables = (
        f"{OPTION_VARIABLES[k]}={shlex.quote(v)} " for k, v in options.items() if k not in _FLAGS
    )
    flags = (f" --{name} {shlex.quote(text)}" for name, text in options.items() if name in _FLAGS)
    return f"{''.join(variables)}detsdk verify{''.join(flags)}"
