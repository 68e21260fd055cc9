"""A function against a reference: matching their inputs and outputs, with NumPy alone."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from support import cli, refuses, script

import detsdk
from detsdk._contracts.model import InputSpec, Signature
from detsdk._verify.calls.pairs import matching
from detsdk._verify.calls.pairs.conversion import Fitted, template_of

X, Y = np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(2, 3) ** 2


def minus(x, y):
    return x - y


@pytest.mark.parametrize(
    "reference",
    [
        lambda y, x: x - y,
        lambda a, b: a - b,
        lambda batch: batch["x"] - batch["y"],
        lambda pair: pair[0] - pair[1],
        lambda **named: named["x"] - named["y"],
    ],
)
def test_a_dict_reaches_a_function_however_it_takes_its_inputs(reference):
    assert detsdk.verify(minus, {"y": Y, "x": X}, reference=reference)
    assert detsdk.verify(reference, kwargs={"y": Y, "x": X}, reference=minus)
    assert not detsdk.verify(lambda x, y: y - x, {"y": Y, "x": X}, reference=reference)


def test_an_input_that_one_side_lacks_is_named():
    report = detsdk.verify(lambda x, y, scale: x, X, Y, kwargs={"scale": 1}, reference=lambda x: x)
    assert report.ok
    assert report.notes == ("The reference does not take y, scale, and ran without.",)
    with refuses("Neither model takes scael"):
        detsdk.verify(lambda x: x, X, kwargs={"scael": 1}, reference=lambda x: x)
    with refuses("The reference takes .a, b, c., and was given x, y"):
        detsdk.verify(minus, X, Y, reference=lambda a, b, c: a)


def test_a_function_that_raises_is_not_called_again_on_the_same_inputs():
    calls = []

    def fails_once(x):
        calls.append(x)
        return x if len(calls) > 1 else 1 // 0

    with pytest.raises(ZeroDivisionError):
        detsdk.verify(np.positive, X, reference=fails_once)
    assert len(calls) == 1


def test_outputs_are_paired_by_name_before_order():
    own = lambda x: {"low": x, "high": x + 1}  # noqa: E731
    assert detsdk.verify(own, X, reference=lambda x: {"high": x + 1, "low": x})
    assert not detsdk.verify(own, X, reference=lambda x: {"high": x, "low": x + 1})
    report = detsdk.verify(own, X, reference=lambda x: {"high": x + 1, "output_0": x})
    assert report.ok
    assert "output['low'] with its output['output_0']" in report.notes[0]


def test_what_only_one_side_returns_is_listed():
    report = detsdk.verify(lambda x: {"y": x, "sum": x.sum()}, X, reference=lambda x: x)
    assert (report.ok, report.not_compared[0].places) == (True, ("output['sum']",))
    assert "output['sum']: only the function returns this" in str(report)
    with refuses("ambiguous-outputs"):
        detsdk.verify(lambda x: (x, x + 1), X, reference=lambda x: x + 1)


@pytest.mark.parametrize(
    ("own", "reference"),
    [
        (lambda x: [x, x], lambda x: [x]),
        (lambda x: (x, x), lambda x: (x,)),
        (lambda x: {"a": 1, "b": 2}, lambda x: {"a": 1}),
        (lambda x: (x, x[0]), lambda x: (x[0], x)),
        (lambda x: (x, x[0]), lambda x: x.T),
        (lambda x: {"a": x}, lambda x: {"b": x.T}),
        (lambda x: [1, 2, 3], lambda x: 1),
        (lambda x: x, lambda x: ()),
        (lambda x: (x[:0], x), lambda x: x[:0]),
    ],
)
def test_a_missing_or_misshapen_output_is_a_difference(own, reference):
    assert not detsdk.verify(own, X, reference=reference)
    assert not detsdk.verify(reference, X, reference=own)


def test_a_coarser_reference_sets_the_tolerance():
    third = lambda x: x / 3  # noqa: E731
    assert detsdk.verify(third, X, reference=lambda x: third(x).astype("float16"))
    assert not detsdk.verify(third, X, reference=lambda x: third(x).astype("float16").astype(float))


def fed(specs, args=(), kwargs=None, parameters=None, **signature):
    """What a graph with these inputs gets."""
    arguments, declared = (tuple(args), kwargs or {}), Signature(specs, **signature)
    given = matching.given_in(template_of(arguments), [Signature(parameters=parameters), declared])
    match = matching.for_graph(given, declared, "The graph")
    return Fitted(print, match.template, "numpy", None).arguments(arguments)[0]


def test_inputs_of_distinct_shapes_find_their_place_under_any_name_and_order():
    generator = random.Random(0)
    for _ in range(200):
        arrays = [np.full((2, size), size) for size in generator.sample(range(1, 9), 5)]
        kept = generator.sample(arrays, generator.randint(1, 5))
        specs = [InputSpec(f"in{n}", (None, e.shape[1]), "int32") for n, e in enumerate(kept)]
        is_named = generator.random() < 0.5
        named = {f"x{n}": each for n, each in enumerate(arrays)}
        found = fed(specs, [named] if is_named else arrays)
        assert [(e.dtype, e.tolist()) for e in found] == [("int32", e.tolist()) for e in kept]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", 2**31),
        ("uint8", -1),
        ("int64", 0.5),
        ("float32", 2**24 + 1),
        ("float16", 1e6),
        ("bool", 2),
    ],
)
def test_a_conversion_never_changes_a_value(dtype, value):
    spec = InputSpec("x", (None,), dtype)
    assert fed([spec], [np.array([0, 1], type(value))])[0].dtype == dtype
    with refuses(f"a model that takes {dtype}"):
        fed([spec], [np.array([0, value])])


def test_what_cannot_be_told_apart_is_an_error():
    specs = [InputSpec(name, (None, 3), "float64") for name in "ab"]
    with refuses("which of x, y is meant for a and b"):
        fed(specs, kwargs={"x": X, "y": Y})
    with refuses("ambiguous-inputs"):
        fed(specs, [X, Y], is_ordered=False)
    with refuses("ambiguous-inputs"):
        fed(specs[:1], [X, Y])
    with refuses("takes b, for which there is nothing"):
        fed(specs, kwargs={"a": X})


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("b.onnx", b""),
        ("B.ONNX", b"\x08\x08"),
        ("b.Pt2", b"PK"),
        ("b.keras", b"{"),
        ("b.safetensors", b""),
        ("b.bin", b"\0" * 5000 + b"weights"),
        ("b.txt", b" " * 100 + b'name: "net"'),
        ("b.json", b'\x08\x08r\x20{"detsdk_reference": 1}'),
        ("b/saved_model.pb", b"\x08\x01"),
    ],
)
def test_an_update_never_replaces_a_model(name, contents):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(contents)
    for reference in {name, name.partition("/")[0]}:
        with refuses("(never|not) replaced"):
            detsdk.verify(np.negative, X, reference=reference, update=True)
    assert Path(name).read_bytes() == contents


def test_a_stored_result_is_one_under_any_name():
    detsdk.verify(np.negative, X, reference="stored.json", update=True)
    Path("stored.json").rename("stored.pt")
    assert detsdk.verify(np.negative, X, reference="stored.pt").checks[-1].name == "reference"


@pytest.mark.slow
def test_a_function_can_be_the_reference_on_the_command_line():
    script(
        "def twice(x): return 2 * x\ndef added(y): return y + y\nsquared = lambda x: x * x", "f.py"
    )
    np.savez("x.npz", x=X)
    words = "verify", "f:twice", "--input=x.npz", "--format=json"
    assert (
        json.loads(cli(*words, "--reference=f:added").stdout)["checks"][1]["status"] == "identical"
    )
    cli(*words, "--reference=f.py:squared", status=1)
    cli(*words, "--reference=f.py:squared", "--rtol=0.7")
    assert "never replaced" in cli(*words, "--reference=f:added", "--update", status=2).stderr
    assert "does not exist" in cli(*words, "--reference=b.onnx", status=2).stderr
