"""`detsdk verify model.onnx` and `module:function`, in a process that is locked from its start.

There a model's prints cannot spoil the JSON, and a library that aborts is a failed program.
"""

from __future__ import annotations

import math
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detsdk._core import heritage
from detsdk._core.errors import DetsdkError, UsageError
from detsdk._core.files import write_atomically
from detsdk._core.processes import describe_exit
from detsdk._lock.launch import locked_environment
from detsdk._verify.model_files import kind_of, load_function, load_model
from detsdk._verify.options import Options
from detsdk._verify.programs.runs import ProgramError, last_words

if TYPE_CHECKING:
    from detsdk._verify.report import VerifyReport

_START = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from detsdk._verify.model_run import _main; _main(sys.argv[1])"
)


@dataclass(frozen=True)
class Request:
    target: str
    options: Options
    input: str | None = None
    weights: str | None = None


def verify_target(
    request: Request, on_check: Callable[[str], None], timeout: float | None
) -> VerifyReport:
    deadline = time.monotonic() + (timeout or math.inf)
    with tempfile.TemporaryDirectory(prefix="detsdk-") as name:
        folder = Path(name)
        (folder / "request").write_bytes(pickle.dumps(request))
        (folder / "progress").write_text("loading")
        with (folder / "output").open("w+b") as output:
            child = subprocess.Popen(
                [sys.executable, "-c", _START, name],
                env={**locked_environment(), "ORT_DISABLE_TELEMETRY": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            try:
                while child.poll() is None:
                    on_check((folder / "progress").read_text())
                    time.sleep(0.1)
                    if time.monotonic() > deadline:
                        message = (
                            f"{request.target} was stopped after {timeout:g} s. Raise --timeout."
                        )
                        raise ProgramError(message, last_words(output))
            finally:  # Ctrl-C
                _end(child)
            if not (folder / "answer").exists():
                raise ProgramError(
                    f"{request.target} {describe_exit(child.returncode)}.", last_words(output)
                )
        answer = pickle.loads((folder / "answer").read_bytes())  # our own child wrote it
    if isinstance(answer, str):
        raise UsageError(answer)
    return answer  # type: ignore[no-any-return]


def _end(child: subprocess.Popen[bytes]) -> None:
    """Gently first, so that it ends its own children."""
    child.terminate()
    try:
        child.wait(5)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def _main(folder: str) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    request = pickle.loads(Path(folder, "request").read_bytes())
    try:
        answer: object = _verify(request, Path(folder, "progress").write_text)
    except UsageError as error:
        answer = str(error)
    except DetsdkError as error:
        sys.exit(f"detsdk: error: {error}")
    write_atomically(Path(folder, "answer"), pickle.dumps(answer))


def _verify(request: Request, on_check: Callable[[str], Any]) -> VerifyReport:
    from detsdk._libraries.harnesses import loaded_harnesses
    from detsdk._verify import model_inputs
    from detsdk._verify.api import as_function, verify_with

    target, options = request.target, request.options
    arrays = model_inputs.read(request.input) if request.input else {}
    if kind_of(target) == "function":
        fn = as_function(load_function(target))
        for harness in loaded_harnesses().values():
            converted = {name: harness.from_numpy(fn, array) for name, array in arrays.items()}
            arrays.update({name: each for name, each in converted.items() if each is not None})
        return verify_with(fn, *model_inputs.split(arrays), options, target, on_check)
    model = load_model(target, request.weights)
    if model.inputs is None:
        if not arrays:
            raise UsageError(f"{target} does not say what its inputs are. Pass --input.")
        return verify_with(model.fn, *model_inputs.split(arrays), options, target, on_check)
    if request.input:
        args = model_inputs.fitted(arrays, model.inputs, request.input)
        return verify_with(model.fn, args, {}, options, target, on_check)
    seed = heritage.settings.seed if heritage.settings else 0
    args = model_inputs.made(model.inputs, seed)
    options = replace(
        options, more_inputs={"negative inputs": model_inputs.negative(args, model.inputs)}
    )
    report = verify_with(model.fn, args, {}, options, target, on_check)
    shapes = ", ".join(f"{spec.name} {each.shape}" for spec, each in zip(model.inputs, args))
    note = f"The inputs were made from seed {seed}: {shapes}. Real ones, in --input, test more."
    return replace(report, notes=(*report.notes, note))
