import math
import sys
from pathlib import Path
from typing import Optional

import typer

from detsdk._cli import common
from detsdk.errors import ProgramError, UsageError

_TARGET = typer.Argument(
    None,
    metavar="SCRIPT [ARGS] | -m MODULE [ARGS] | -- COMMAND | MODEL_FILE | MODULE:FUNCTION",
    show_default=False,
)
_EASILY_MISPLACED = (
    *("--format", "--runs", "--checks", "--seed", "--threads"),
    *("--steps", "--timeout", "--no-lock", "--allow-overwrite", "--trace", "--portable"),
    "--keep",
)
_RUNS = typer.Option(3, metavar="N", help="How many runs must agree.")
_CHECKS = typer.Option(
    None,
    metavar="NAMES",
    help="With commas between, or all. Default: all for a model file, else rerun.",
)
_INPUT = typer.Option(None, "--input", metavar="FILE", help="The inputs, as .npy or .npz.")
_WEIGHTS = typer.Option(None, metavar="FILE", help="The .caffemodel of a prototxt.")
_REFERENCE = typer.Option(None, metavar="PATH", help="Compare with this stored result.")
_UPDATE = typer.Option(False, "--update", help="Store the result there instead.")
_BITWISE = typer.Option(False, "--bitwise", help="Let rounding fail in every check.")
_RESEED = typer.Option(False, "--reseed", help="Start each run from the same random state.")
_BATCH_AXIS = typer.Option(None, metavar="N", help="The inputs' batch axis. Default: 0.")
_STEPS = typer.Option(None, metavar="N", help="Stop each run after this many optimizer steps.")
_TIMEOUT = typer.Option(None, metavar="SECONDS", help="Give up on a run that takes longer.")
_NO_LOCK = typer.Option(
    False, "--no-lock", help="Run it as it is, and find the controls that it lacks."
)
_OVERWRITE = typer.Option(
    False, "--allow-overwrite", help="Run in place, so that its writes reach your files."
)
_KEEP = typer.Option(None, metavar="DIR", help="Copy the files that the first run writes here.")
_TRACE = typer.Option(None, metavar="FILE", help="Save a traced run, for `detsdk compare`.")


def verify(
    context: typer.Context,
    words: Optional[list[str]] = _TARGET,
    is_module: bool = common.MODULE,
    runs: int = _RUNS,
    steps: Optional[int] = _STEPS,
    timeout: Optional[float] = _TIMEOUT,
    no_lock: bool = _NO_LOCK,
    allow_overwrite: bool = _OVERWRITE,
    keep: Optional[Path] = _KEEP,
    trace: Optional[Path] = _TRACE,
    checks: Optional[str] = _CHECKS,
    input_file: Optional[str] = _INPUT,
    weights: Optional[str] = _WEIGHTS,
    reference: Optional[str] = _REFERENCE,
    update: bool = _UPDATE,
    bitwise: bool = _BITWISE,
    reseed: bool = _RESEED,
    batch_axis: Optional[int] = _BATCH_AXIS,
    output: common.PageFormat = common.PAGE_FORMAT,
    seed: Optional[str] = common.SEED,
    threads: Optional[str] = common.THREADS,
    ops: Optional[str] = common.OPS,
    skip: Optional[list[str]] = common.SKIP,
    strict: bool = common.STRICT,
    portable: bool = common.PORTABLE,
) -> None:
    """Rerun a program and name the line where its runs part, or check a model in several ways.

    Each run starts from your files as they are, and what it writes is kept aside and discarded.
    detsdk's options come before its name. A model file is .onnx, .pt2, .keras, a SavedModel's
    folder or a Caffe .prototxt.
    """
    from detsdk._verify.calls import options
    from detsdk._verify.calls.model_files import kind_of
    from detsdk._verify.calls.model_run import Request, verify_target
    from detsdk._verify.programs import api as programs
    from detsdk._verify.programs.runs import Limits

    common.clean_up_when_terminated()
    with common.usage_errors(output):
        is_program = not words or is_module or common.is_command(words)
        kind = None if is_program or not words else kind_of(words[0])
        if kind and words and words[1:]:
            _parse_again(context, words)
        names = options.check_names(
            checks or ("rerun" if kind in (None, "function") else "all"), "--checks"
        )
        options.check_runs(runs, "--runs")
        common.set_lock_options(seed, threads, ops, skip, strict, portable)
        _check_limits(steps, timeout)
        try:
            if kind and words:
                if steps or no_lock or keep or trace:
                    raise UsageError(
                        "--steps, --no-lock, --keep and --trace go with a program, not a model."
                    )
                if weights and kind != ".prototxt":
                    raise UsageError("--weights goes with a Caffe .prototxt.")
                switches = {"reseed": reseed, "update": update, "bitwise": bitwise}
                chosen = options.checked(names, runs, reference, batch_axis or 0, None, **switches)
                report = verify_target(
                    Request(words[0], chosen, input_file, weights),
                    common.show_progress,
                    timeout,
                    in_place=allow_overwrite,
                )
            else:
                given = input_file, weights, reference, update, reseed, batch_axis is not None
                _refuse_for_programs(names, any(given))
                program = common.program_in(words, is_module)
                _point_out_misplaced_options(program.command[2:])
                if no_lock and (skip or strict or portable):
                    raise UsageError("--no-lock cannot go with --skip, --strict or --portable.")
                limits = Limits(
                    steps, timeout, allow_overwrite, keep, compares_key_order=not no_lock
                )
                request = programs.Request(program, runs, limits, not no_lock, trace)
                report = programs.verify_program(request, common.show_progress)
        except ProgramError as error:
            common.show_progress(None)
            sys.stderr.write(error.stderr)
            common.fail(error, common.EXIT_PROGRAM, output)
        finally:
            common.show_progress(None)
    common.finish_verification(report, output)


def _check_limits(steps: Optional[int], timeout: Optional[float]) -> None:
    if steps is not None and steps < 1:
        raise UsageError(f"--steps must be 1 or more, not {steps}.")
    if timeout is not None and not 0 < timeout < math.inf:
        raise UsageError(f"--timeout must be a number of seconds above 0, not {timeout:g}.")


def _parse_again(context: typer.Context, words: list[str]) -> None:
    """A model takes no arguments, so what follows its name are detsdk's options."""
    target, *rest = words
    if not rest[0].startswith("-") or context.obj:
        raise UsageError(f"Name one model or function, not {' '.join(words)}.")
    before = sys.argv[sys.argv.index("verify") + 1 : -len(words)]
    sys.argv[1:] = ["verify", *before, *rest, target]
    context.command.main(sys.argv[2:], context.command_path, obj="again")


def _refuse_for_programs(checks: list[str], has_model_options: bool) -> None:
    if has_model_options or set(checks) - {"rerun", "all"}:
        raise UsageError(
            "A program can only be rerun. The other checks, and --input, --reference and their "
            "relatives, need a model file or module:function. To compare it with an earlier "
            "run, use --trace and `detsdk compare`."
        )


def _point_out_misplaced_options(arguments: tuple[str, ...]) -> None:
    for argument in arguments:
        if argument.partition("=")[0] in _EASILY_MISPLACED:
            note = f"{argument!r} goes to the program; detsdk's own options come before its name."
            print(f"detsdk: note: {note}", file=sys.stderr)
