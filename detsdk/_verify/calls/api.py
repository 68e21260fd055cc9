"""`verify()`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from detsdk._python.objects import type_name
from detsdk._values.batching import BatchAxis
from detsdk._values.models import as_function
from detsdk._verify.calls import reference_file
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.checks.table import chosen
from detsdk._verify.calls.model_files import is_model, load_model, load_reference
from detsdk._verify.calls.options import checked
from detsdk._verify.calls.shrinking import folder
from detsdk._verify.calls.verification import verification_of
from detsdk._verify.report import VerifyReport
from detsdk.errors import UsageTypeError, refuse_unknown


def verify(
    fn: Any,
    /,
    *args: object,
    kwargs: Mapping[str, object] | None = None,
    checks: str | Iterable[str] = ("rerun",),
    runs: int = 3,
    reseed: bool = False,
    reference: Any = None,
    update: bool = False,
    bitwise: bool = False,
    rtol: float | None = None,
    batch_axis: BatchAxis = 0,
    store_values: bool | None = None,
    shrink: str | os.PathLike[str] | None = None,
    **unknown: NoReturn,
) -> VerifyReport:
    """Call `fn(*args, **kwargs)` in several ways, and compare the outputs.

    The model, its arguments, the random state and the settings are left as they were. Exceptions
    from the plain call pass through.

    Args:
        fn: A model or any other callable, an ONNX Runtime session, a loaded SavedModel, a net of
            OpenCV's, Caffe's or Caffe2's, or a model's file.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        checks: "all", or some of "rerun", "rows", "batch-size", "threads", "process", "backend",
            "precision" and "reference". One that is named must not be skipped.
        runs: How many runs must agree in "rerun", 2 or more.
        reseed: Start each run from the same random state, for a function that is meant to draw.
        reference: The file of a stored result, which adds the check "reference". Or a second
            model, function or model file of any library, which adds "backend" and takes the place
            of the plain path. The arguments are converted to what each of the two takes.
        update: Store this result in that file, if the other checks pass.
        bitwise: Let a difference of rounding size fail in every check.
        rtol: Against a second model, the relative error that you accept, in place of rounding: in
            each result, and added by each layer.
        batch_axis: The inputs' batch axis, or each batched argument's, by position or keyword.
        store_values: Whether the file holds the outputs' values. By default, up to 4 MB.
        shrink: A folder. If a check fails, it gets a script that needs no detsdk, with the fewest
            operations and the smallest input that still fail. No file in it is replaced.

    Raises:
        DetsdkError: At bad input, a missing or damaged reference, and an output that cannot be
            compared.
    """
    try:
        refuse_unknown("verify", unknown, _OPTIONS)
    except UsageTypeError as error:
        message = f"{error.message} The function's own go in kwargs={{...}}."
        raise UsageTypeError(message, code="unknown-option") from None
    if kwargs is not None and not isinstance(kwargs, Mapping):
        message = f"kwargs must be a mapping, not {type_name(kwargs)}."
        raise UsageTypeError(message, code="bad-option")
    switches: dict[str, Any] = {
        "reseed": reseed,
        "update": update,
        "bitwise": bitwise,
        "rtol": rtol,
        "store_values": store_values,
        "shrink": folder.checked(shrink),
    }
    options = checked(checks, as_function(reference), runs=runs, batch_axis=batch_axis, **switches)
    names = chosen(options.checks, "checks")
    reference_file.check_usable(options.reference_path, update=update)
    if options.reference_model:
        options = replace(options, reference_function=load_reference(options.reference_model))
    file = os.fspath(fn) if isinstance(fn, (str, os.PathLike)) else None
    if isinstance(file, str) and is_model(file):
        fn = load_model(file).fn
    call = CallUnderTest(fn, args, kwargs or {}, options)
    subject = file or getattr(call.fn, "__name__", None) or type(call.fn).__name__
    return folder.written(verification_of(call, names, subject), options.shrink)


_OPTIONS = [
    p.name for p in inspect.signature(verify).parameters.values() if p.kind is p.KEYWORD_ONLY
]
