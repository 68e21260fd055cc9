"""`detsdk verify model.onnx` and `module:function`, in a process that is locked from its start.

There a model's prints cannot spoil the JSON, a library that aborts is a failed program, and what
the user's code writes is kept aside.
"""

from __future__ import annotations

import functools
import math
import pickle
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detsdk._lock.launch import locked_environment
from detsdk._random import lock_state
from detsdk._system.files import write_atomically
from detsdk._system.subprocesses import describe_exit, stderr_tail, undisturbed
from detsdk._verify.calls import reference_file
from detsdk._verify.calls.model_files import kind_of, load_function, load_model
from detsdk._verify.calls.options import Options
from detsdk._workspace import Workspace, open_workspace
from detsdk.errors import DetsdkError, ProgramError, UsageError, WriteRefusedError

if TYPE_CHECKING:
    from detsdk._values.flatten import Leaves
    from detsdk._values.manifest import Entries
    from detsdk._verify.report import VerifyReport

_START = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from detsdk._verify.calls.model_run import _main; _main(sys.argv[1])"
)
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Request:
    target: str
    options: Options
    input: str | None = None
    weights: str | None = None


@dataclass(frozen=True)
class _Answer:
    report: VerifyReport
    #: Of the first call's outputs.
    outputs: Entries
    #: The files that the process wrote, which were discarded.
    written: tuple[str, ...] = ()


def verify_target(
    request: Request,
    on_check: Callable[[str], None],
    timeout: float | None,
    *,
    in_place: bool = False,
) -> VerifyReport:
    """Verify a model file or a function. `in_place` lets its writes reach the user's files."""
    options = request.options
    if options.update and options.path:
        reference_file.check_replaceable(options.path)
    with tempfile.TemporaryDirectory(prefix="detsdk-") as name:
        folder = Path(name)
        caller = _Caller(open_workspace(folder, in_place=in_place), on_check, timeout)
        records = folder / "first"
        draft = records / "reference.json" if options.update else options.path
        answer = caller.ask(replace(request, options=replace(options, path=draft)), records)
        report = answer.report
        if answer.written and not in_place:
            if report.ok:
                again = replace(options, checks=(), path=None, update=False)
                second = caller.ask(replace(request, options=again), folder / "second")
                report = _with_fresh_start(request.target, answer, second)
            note = f"It wrote {_some(answer.written)}. Its writes were kept aside and discarded."
            report = replace(report, notes=(*report.notes, note))
        if options.update and options.path and draft:
            report = _stored(report, draft, options.path)
    return report


def _some(paths: tuple[str, ...]) -> str:
    return paths[0] + (f" and {len(paths) - 1} more" if paths[1:] else "")


def _with_fresh_start(target: str, first: _Answer, second: _Answer) -> VerifyReport:
    """Its later calls saw the files of its first, so a cache can have made them agree."""
    from detsdk._values import manifest
    from detsdk._verify.report import check_from, verdict_of

    differences = list(manifest.differences(first.outputs, second.outputs))
    if not differences:
        return first.report
    reason = (
        f"Calls in one process agree, but it writes {_some(first.written)}, and a new process "
        "that starts from the same files gives other outputs. Look at what it stores there."
    )
    failed = check_from("rerun", 2, len(first.outputs), differences, reason)
    checks = failed, *(each for each in first.report.checks if each.name != "rerun")
    return replace(first.report, verdict=verdict_of(target, checks), checks=checks)


def _stored(report: VerifyReport, draft: Path, path: Path) -> VerifyReport:
    """Move the reference that the child has drafted to where the user wants it."""
    if not draft.exists():
        return report
    if report.ok:
        write_atomically(path, draft.read_bytes(), makes_folders=True)
    reason = f"Stored in {path}." if report.ok else "Nothing was stored, because a check failed."
    checks = [replace(c, reason=reason) if c.name == "reference" else c for c in report.checks]
    return replace(report, checks=tuple(checks))


class _Caller:
    """Starts the child, each time from the user's own files."""

    def __init__(
        self, workspace: Workspace, on_check: Callable[[str], None], timeout: float | None
    ) -> None:
        self._workspace, self._on_check, self._timeout = workspace, on_check, timeout

    def ask(self, request: Request, records: Path) -> _Answer:
        while True:
            try:
                return self._try(request, records)
            except WriteRefusedError:
                if (other := self._workspace.fall_back()) is None:
                    raise
                self._workspace = other
                shutil.rmtree(records)

    def _try(self, request: Request, records: Path) -> _Answer:
        deadline = time.monotonic() + (self._timeout or math.inf)
        records.mkdir()
        (records / "request").write_bytes(pickle.dumps(request))
        (records / "progress").write_text("loading")
        command = [sys.executable, "-c", _START, str(records)]
        variables = {**locked_environment(), "ORT_DISABLE_TELEMETRY": "1"}
        with (records / "output").open("w+b") as output:
            run = self._workspace.start(
                command, variables, records=records, stdout=output, stderr=output
            )
            try:
                while (status := run.wait(_POLL_SECONDS)) is None:
                    self._on_check((records / "progress").read_text())
                    if time.monotonic() > deadline:
                        message = f"was stopped after {self._timeout:g} s. Raise --timeout."
                        raise ProgramError(f"{request.target} {message}", stderr_tail(output))
                if refusal := run.refusal():
                    raise WriteRefusedError(refusal)
                changes = [each for each in run.changes() if not each.is_cache]
            finally:
                with undisturbed():
                    run.end()
                    run.discard()
            if not (records / "answer").exists():
                raise ProgramError(
                    f"{request.target} {describe_exit(status)}.", stderr_tail(output)
                )
        answer = pickle.loads((records / "answer").read_bytes())  # our own child wrote it
        if isinstance(answer, str):
            raise UsageError(answer)
        written = tuple(each.path for each in changes if each.kind in ("file", "link"))
        return _Answer(answer.report, answer.outputs, written)


def _main(folder: str) -> None:
    from detsdk._values.manifest import entries_of

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    request = pickle.loads(Path(folder, "request").read_bytes())
    outputs: Entries = {}
    try:
        report = _verify(
            request,
            on_check=Path(folder, "progress").write_text,
            on_outputs=lambda leaves: outputs.update(entries_of(leaves)),
        )
        answer: object = _Answer(report, outputs)
    except UsageError as error:
        answer = str(error)
    except DetsdkError as error:
        sys.exit(f"detsdk: error: {error}")
    write_atomically(Path(folder, "answer"), pickle.dumps(answer))


def _verify(
    request: Request, on_check: Callable[[str], Any], on_outputs: Callable[[Leaves], None]
) -> VerifyReport:
    from detsdk._libraries import computing_libraries
    from detsdk._verify.calls import model_inputs
    from detsdk._verify.calls.api import as_function, verify_with

    target, options = request.target, request.options
    verify = functools.partial(verify_with, name=target, on_check=on_check, on_outputs=on_outputs)
    arrays = model_inputs.read(request.input) if request.input else {}
    if kind_of(target) == "function":
        fn = as_function(load_function(target))
        for library in computing_libraries().values():
            converted = {
                name: library.model.from_numpy(fn, array) for name, array in arrays.items()
            }
            arrays.update({name: each for name, each in converted.items() if each is not None})
        return verify(fn, *model_inputs.split(arrays), options)
    model = load_model(target, request.weights)
    if model.inputs is None:
        if not arrays:
            raise UsageError(f"{target} does not say what its inputs are. Pass --input.")
        return verify(model.fn, *model_inputs.split(arrays), options)
    if request.input:
        args = model_inputs.fitted(arrays, model.inputs, request.input)
        return verify(model.fn, args, {}, options)
    seed = lock_state.settings.seed if lock_state.settings else 0
    args = model_inputs.made(model.inputs, seed)
    options = replace(
        options, more_inputs={"negative inputs": model_inputs.negative(args, model.inputs)}
    )
    report = verify(model.fn, args, {}, options)
    shapes = ", ".join(f"{spec.name} {each.shape}" for spec, each in zip(model.inputs, args))
    note = f"The inputs were made from seed {seed}: {shapes}. Real ones, in --input, test more."
    return replace(report, notes=(*report.notes, note))
