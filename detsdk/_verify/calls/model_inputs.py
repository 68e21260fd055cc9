"""The call that the command line names, with inputs from a file or from the model's signature."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detsdk._contracts.model import InputSpec, LoadedModel
from detsdk._libraries import computing_libraries
from detsdk._values.models import as_function
from detsdk._verify.calls import lock_facts
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.model_files import (
    Target,
    kind_of,
    load_function,
    load_model,
    load_reference,
)
from detsdk._verify.calls.options import VerifyOptions
from detsdk._verify.calls.pairs.conversion import family
from detsdk._verify.calls.pairs.matching import axes_for
from detsdk.errors import UsageError, describe

_BATCH, _LENGTH, _SIDE, _TOKENS = 3, 8, 64, 100


def call_of(target: Target, options: VerifyOptions) -> CallUnderTest:
    """A model file or a function, on the arrays of a file or else on made-up ones."""
    arrays = _read(target.input) if target.input else {}
    is_function = kind_of(target.name) == "function"
    if is_function:
        model = LoadedModel(load_function(target.name), None)
    else:
        model = load_model(target.name, target.weights, target.runtime)
    if options.reference_model:
        reference = load_reference(options.reference_model)
        options = replace(options, reference_function=reference)
        own, others = model.inputs or _declared(model.fn), _declared(reference)
        if not arrays and (own or others):
            return _made_up(model.fn, _shared(own, others), options, by_name=bool(own))
    elif is_function:
        for library in computing_libraries().values():
            made = {name: library.model.from_numpy(model.fn, each) for name, each in arrays.items()}
            arrays.update({name: each for name, each in made.items() if each is not None})
    elif model.inputs is not None:
        if target.input:
            return CallUnderTest(model.fn, _fitted(arrays, model.inputs, target.input), {}, options)
        return _made_up(model.fn, model.inputs, options)
    if not (arrays or is_function):
        raise _bad_input(f"{target.name} does not say what its inputs are. Pass --input.")
    return CallUnderTest(model.fn, *_split(arrays), options)


def _declared(model: Any) -> Sequence[InputSpec]:
    fn = as_function(model)
    found = (library.model.signature(fn) for library in computing_libraries().values())
    return next((each.inputs for each in found if each and each.inputs), ())


def _shared(own: Sequence[InputSpec], others: Sequence[InputSpec]) -> list[InputSpec]:
    """The inputs of the model that has more, in the sizes and the floats that both can take."""
    more, fewer = sorted([own, others], key=len, reverse=True)
    partners = {spec.name: other for spec, other in zip(more, fewer) if len(more) == len(fewer)}
    partners.update((spec.name, spec) for spec in fewer)

    def narrowed(spec: InputSpec) -> InputSpec:
        other = partners.get(spec.name)
        if other is None or len(other.shape) != len(spec.shape):
            return spec
        axes = axes_for(other.shape, spec) or range(len(spec.shape))
        shape = tuple(other.shape[axis] if n is None else n for n, axis in zip(spec.shape, axes))
        takes_whole = family(spec.dtype) == "float" != family(other.dtype)
        return InputSpec(spec.name, shape, other.dtype if takes_whole else spec.dtype)

    return list(map(narrowed, more))


def _made_up(
    fn: Any, specs: Sequence[InputSpec], options: VerifyOptions, *, by_name: bool = False
) -> CallUnderTest:
    def arguments(arrays: Iterable[Any]) -> list[Any]:
        return [dict(zip((spec.name for spec in specs), arrays))] if by_name else list(arrays)

    seed = (lock_facts.options() or {}).get("seed", 0)
    generator = np.random.RandomState(seed)  # NumPy never changes this one's numbers
    arrays = [_made(spec, generator) for spec in specs]
    more = {"negative inputs": arguments(map(_negative, arrays, specs))}
    call = CallUnderTest(fn, arguments(arrays), {}, replace(options, more_inputs=more))
    shapes = ", ".join(f"{spec.name} {each.shape}" for spec, each in zip(specs, arrays))
    note = f"The inputs were made from seed {seed}: {shapes}. Real ones, in --input, test more."
    call.notes.append(note)
    return call


def _bad_input(message: str) -> UsageError:
    return UsageError(message, code="bad-model-input")


def _read(path: str) -> dict[str, Any]:
    """A file's arrays by name. Those that were saved without one are arr_0, arr_1, and so on."""
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise _bad_input(f"{path} is not a .npy or .npz file. Save it with numpy.save.")
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays = {"arr_0": loaded}
        else:
            with loaded:
                arrays = {name: loaded[name] for name in loaded.files}
    except UsageError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        if "allow_pickle" in str(error):
            raise _bad_input(f"{path} holds Python objects, and nothing is unpickled.") from None
        raise _bad_input(f"Cannot read the input {path}: {describe(error)}") from None
    if not arrays or not all(isinstance(each, np.ndarray) for each in arrays.values()):
        raise _bad_input(f"{path} must hold arrays, and nothing else.")
    # Runtimes read the bytes in this machine's order, whatever the dtype says.
    return {k: v.astype(v.dtype.newbyteorder("="), copy=False) for k, v in arrays.items()}


def _split(arrays: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The arrays as positional and keyword arguments."""
    unnamed = [f"arr_{number}" for number in range(len(arrays)) if f"arr_{number}" in arrays]
    return [arrays[name] for name in unnamed], {k: v for k, v in arrays.items() if k not in unnamed}


def _fitted(arrays: Mapping[str, Any], specs: Sequence[InputSpec], path: str) -> list[Any]:
    """The arrays in the signature's order, if they fit it: Caffe would abort at a wrong shape."""
    args, kwargs = _split(arrays)
    names = [spec.name for spec in specs]
    is_lone = len(arrays) == 1  # its name does not matter
    given = dict(zip(names, arrays.values())) if is_lone else {**dict(zip(names, args)), **kwargs}
    if len(arrays) != len(names) or given.keys() != set(names):
        held, taken = ", ".join(arrays), ", ".join(names)
        raise _bad_input(f"{path} holds {held}, and the model takes {taken}.")
    for spec in specs:
        array = given[spec.name]
        fits = array.ndim == len(spec.shape) and all(
            n in (None, m) for n, m in zip(spec.shape, array.shape)
        )
        if not fits or (array.dtype.name != spec.dtype and array.dtype.kind not in "US"):
            shape = ", ".join("any" if size is None else str(size) for size in spec.shape)
            raise _bad_input(
                f"The model takes {spec.name} as {spec.dtype} ({shape}), and {path} has "
                f"{array.dtype.name} {array.shape}."
            )
    return [given[name] for name in names]


def _made(spec: InputSpec, generator: Any) -> Any:
    other = _SIDE if len(spec.shape) > 3 else _LENGTH
    shape = [(other if axis else _BATCH) if n is None else n for axis, n in enumerate(spec.shape)]
    name = spec.name.lower()
    if spec.dtype not in np.sctypeDict or np.dtype(spec.dtype).kind not in "fiub":
        raise _bad_input(f"detsdk cannot make {spec.name}, which is {spec.dtype}. Pass --input.")
    if "mask" in name:
        values = np.ones(shape)
    elif np.dtype(spec.dtype).kind == "f":
        values = generator.standard_normal(shape)
    else:  # 0 and 1 are safe as any index
        is_wide = name == "input_ids" or spec.dtype == "uint8"
        values = generator.randint(_TOKENS if is_wide else 2, size=shape)
    return np.asarray(values).astype(spec.dtype)


def _negative(array: Any, spec: InputSpec) -> Any:
    """An input below zero. A few random values can miss a fault that needs a whole such window."""
    has_signs = array.dtype.kind == "f" and "mask" not in spec.name.lower()
    return np.asarray(-abs(array)) if has_signs else array
