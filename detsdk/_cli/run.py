"""`detsdk run`."""

import os
import signal
import subprocess
from typing import NamedTuple, Optional

import typer

from detsdk._cli import console, flags
from detsdk._system.files import check_working_directory

_WORDS = typer.Argument(None, metavar="SCRIPT [ARGS] | -m MODULE [ARGS] | -- COMMAND", hidden=True)
_RECEIPT = typer.Option(
    None, metavar="FILE", help="Record each training step here, for `detsdk compare`."
)


class Caller(NamedTuple):
    """What the caller of the command line allows."""

    #: Whether the program may take over this process.
    lends_process: bool


def run(
    context: typer.Context,
    *,
    words: Optional[list[str]] = _WORDS,
    is_module: bool = flags.MODULE,
    receipt: Optional[str] = _RECEIPT,
    lock: flags.LockFlags,
) -> int:
    """Run a program, unchanged, with fixed seeds and settings.

    detsdk's options come before the program's name. It exits as the program does.
    """
    from detsdk._lock.launch import begin_receipt, locked_environment, set_options

    with console.working():
        check_working_directory()
        set_options({**lock.texts(), "receipt": receipt})
        program = flags.program_in(context, words, is_module)
        flags.point_out_misplaced(context, program, needs_script=True)
        begin_receipt()
        if context.obj.lends_process:
            environment = locked_environment()
        else:
            from detsdk._verify.programs.launcher import Launcher

            environment = Launcher({}).locked()
        with program.starting():
            if not context.obj.lends_process:
                return subprocess.call(program.command, env=environment)
            if os.name == "posix":
                # Python ignores these, and the command would inherit that.
                for number in signal.SIGPIPE, signal.SIGXFSZ:
                    signal.signal(number, signal.SIG_DFL)
                os.execvpe(program.command[0], program.command, environment)
            # On Windows, exec returns at once and loses the exit status.
            child = subprocess.Popen(program.command, env=environment)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the child too
            return child.wait()
