import os
import signal
import subprocess
import sys
from typing import Optional

from detsdk._cli import common


def run(
    words: Optional[list[str]] = common.WORDS,
    is_module: bool = common.MODULE,
    seed: Optional[str] = common.SEED,
    threads: Optional[str] = common.THREADS,
    ops: Optional[str] = common.OPS,
    skip: Optional[list[str]] = common.SKIP,
    strict: bool = common.STRICT,
    portable: bool = common.PORTABLE,
) -> None:
    """Run a program under the lock, without changing it.

    detsdk's options come before the program's name. It exits as the program does.
    """
    from detsdk._lock.launch import locked_environment

    with common.usage_errors():
        common.set_lock_options(seed, threads, ops, skip, strict, portable)
        program = common.program_in(words, is_module)
        environment = locked_environment()
        with program.starting():
            if os.name == "posix":
                # Python ignores these, and the command would inherit that.
                for number in signal.SIGPIPE, signal.SIGXFSZ:
                    signal.signal(number, signal.SIG_DFL)
                os.execvpe(program.command[0], program.command, environment)
            # On Windows, exec returns at once and loses the exit status.
            child = subprocess.Popen(program.command, env=environment)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the child too
            sys.exit(child.wait())
