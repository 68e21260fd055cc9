"""`detsdk verify`, for a program or for a model."""
# ruff: noqa: RUF009  # typer takes a flag's description from its default

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Optional

import typer

from detsdk._cli import bisecting, console, flags
from detsdk._system.files import check_working_directory
from detsdk.errors import UsageError

if TYPE_CHECKING:
    from detsdk._verify.report import VerifyReport

_NO_VERDICT = ("nothing-compared", "other-device")
_TARGET = typer.Argument(
    None,
    metavar="SCRIPT [ARGS] | -m MODULE [ARGS] | -- COMMAND | MODEL_FILE | MODULE:FUNCTION",
    hidden=True,
)


@dataclass(frozen=True)
class RunFlags:
    """How to run it. The fields are those of `verify_program()`."""

    runs: Optional[int] = typer.Option(
        None, metavar="N", help="How many runs must agree. Default: 3."
    )
    steps: Optional[int] = typer.Option(
        None, metavar="N", help="Stop each run after this many optimizer steps."
    )
    timeout: Optional[float] = typer.Option(
        None, metavar="SECONDS", help="Give up on a run that takes longer."
    )
    no_lock: bool = typer.Option(
        False, "--no-lock", help="Run it as it is, and find the controls that it lacks."
    )
    allow_overwrite: bool = typer.Option(
        False, "--allow-overwrite", help="Run in place, so that its writes reach your files."
    )
    keep: Optional[Path] = typer.Option(
        None, metavar="DIR", help="Copy the files that the first run writes here."
    )
    trace: Optional[Path] = typer.Option(
        None, metavar="FILE", help="Save a traced run, for `detsdk compare`."
    )
    step: Optional[int] = typer.Option(
        None, metavar="N", help="With --trace: run once, and trace only this step."
    )
    reference: Optional[str] = typer.Option(
        None, metavar="PATH", help="Compare with a receipt, a stored result, or a second model."
    )
    update: bool = typer.Option(False, "--update", help="Store the result there instead.")


@dataclass(frozen=True)
class ModelFlags:
    """What to check in a model file or a function."""

    checks: Optional[str] = typer.Option(
        None,
        metavar="NAMES",
        help="With commas between, or all. Default: all for a model file, else rerun.",
    )
    input_file: Optional[str] = typer.Option(
        None, "--input", metavar="FILE", help="The inputs, as .npy or .npz."
    )
    weights: Optional[str] = typer.Option(
        None, metavar="FILE", help="The .caffemodel of a prototxt."
    )
    runtime: Optional[str] = typer.Option(
        None, metavar="NAME", help="The library that loads the model file, such as opencv."
    )
    bitwise: bool = typer.Option(False, "--bitwise", help="Let rounding fail in every check.")
    rtol: Optional[float] = typer.Option(
        None, metavar="ERROR", help="The relative error to accept against a second model."
    )
    reseed: bool = typer.Option(
        False, "--reseed", help="Start each run from the same random state."
    )
    shrink: Optional[str] = typer.Option(
        None, metavar="DIR", help="Reduce a failed check to a small script, and write it here."
    )
    batch_axis: Optional[int] = typer.Option(
        None, metavar="N", help="The inputs' batch axis. Default: 0."
    )


class VerifyCommand(flags.ProgramCommand):
    """The parser of `verify`, in which flags may also follow a model's name."""

    def takes_no_arguments(self, target: str) -> bool:
        from detsdk._verify.calls.model_files import kind_of

        try:
            return kind_of(target) is not None
        except UsageError:  # a model that cannot be loaded, as the command is about to say
            return True


def verify(
    context: typer.Context,
    *,
    words: Optional[list[str]] = _TARGET,
    is_module: bool = flags.MODULE,
    run: RunFlags,
    model: ModelFlags,
    output: flags.PageFormat = flags.PAGE_FORMAT,
    lock: flags.LockFlags,
) -> int:
    """Tell whether a program or a model repeats, and if not, why.

    It reruns a program and names the line where runs diverge, or checks a model in several ways.
    With --reference, it runs a program once, up to the first step that differs from a receipt.
    Each run starts from your files as they are, and what it writes is kept aside and discarded.
    detsdk's options come before its name. A model file is .onnx, .pt2, .keras, a SavedModel's
    folder or a Caffe .prototxt.
    """
    from detsdk._verify.calls.model_files import kind_of
    from detsdk._verify.programs.options import checked

    with console.working(output):
        check_working_directory()
        options = checked(vars(run), lock.texts(), are_flags=True)
        if words and not (is_module or flags.is_command(context)) and (kind := kind_of(words[0])):
            report = _verify_model(words, kind, run, model, lock)
        else:
            from detsdk._verify.programs.verification import verification_of

            _refuse_for_programs(model)
            program = flags.program_in(context, words, is_module)
            flags.point_out_misplaced(context, program, needs_script=False)
            owns = context.obj.lends_process
            report = verification_of(program, options, console.show_progress, owns_process=owns)
    status = console.show_verdict(report, output)
    if run.reference and any(each.code in _NO_VERDICT for each in report.caveats):
        return bisecting.unjudged(status, words or ()) if report.divergence is None else status
    return status


def _verify_model(
    words: list[str], kind: str, run: RunFlags, model: ModelFlags, lock: flags.LockFlags
) -> "VerifyReport":
    from detsdk._lock.launch import set_options
    from detsdk._verify.calls import options
    from detsdk._verify.calls.model_files import Target
    from detsdk._verify.calls.model_run import verify_target
    from detsdk._verify.calls.shrinking import folder

    if words[1:]:
        raise UsageError(f"Name one model or function, not {' '.join(words)}.", code="bad-model")
    if run.steps or run.no_lock or run.keep or run.trace:
        message = "--steps, --no-lock, --keep and --trace go with a program, not a model."
        raise UsageError(message, code="conflicting-options")
    if model.weights and kind != ".prototxt":
        raise UsageError("--weights goes with a Caffe .prototxt.", code="conflicting-options")
    if model.runtime and kind == "function":
        raise UsageError("--runtime goes with a model file.", code="conflicting-options")
    set_options(lock.texts())
    default = "rerun" if kind == "function" else "all"
    switches = {"reseed": model.reseed, "update": run.update, "bitwise": model.bitwise}
    given = {
        "runs": run.runs or 3,
        "batch_axis": model.batch_axis or 0,
        "rtol": model.rtol,
        **switches,
    }
    seconds = run.timeout / 3 if run.timeout else options.SHRINK_SECONDS
    shrink = {"shrink": folder.checked(model.shrink), "shrink_seconds": seconds}
    chosen = options.checked(
        model.checks or default, run.reference, is_flag=True, **given, **shrink
    )
    target = Target(words[0], model.input_file, model.weights, model.runtime)
    in_place = run.allow_overwrite
    report = verify_target(target, chosen, console.show_progress, run.timeout, in_place=in_place)
    return folder.written(report, chosen.shrink)


def _refuse_for_programs(model: ModelFlags) -> None:
    from detsdk._verify.calls.options import names_in

    names = names_in(model.checks or "rerun")
    others = [name for name in names if name not in ("rerun", "all")]
    if others:
        from detsdk._verify.calls.checks.table import chosen

        chosen(others, "--checks")  # a slip gets its hint
    given = model.input_file, model.weights, model.runtime, model.reseed, model.shrink
    if others or any(given) or (model.batch_axis, model.rtol) != (None, None):
        raise UsageError(
            "A program can only be rerun, or compared with a receipt by --reference. The other "
            "checks, --shrink, and --input and its relatives need a model file or module:function.",
            code="conflicting-options",
        )
    if "all" in names:
        console.remark("note: a program only gets `rerun`; the other checks need a model.")
