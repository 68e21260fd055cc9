"""Stored references, the command line's models, and the pytest plugin."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import ROOT, cli, flowing, fresh, needs, posix_only, python, refuses, script

import detsdk
from detsdk._pytest import file_name
from detsdk._verify.calls import reference_file

X = np.arange(6, dtype="float32").reshape(2, 3)
PATH = "references/model.json"


def model(x):
    return {"y": x / 4, "labels": ["a", "b"], "count": 2, "nothing": None}


def against(fn, x=X, **options):
    return detsdk.verify(fn, x, reference=PATH, **options).checks[-1]


def test_a_missing_reference_is_an_error_and_is_not_recorded():
    with refuses("does not exist. Store it with update=True"):
        against(model)
    assert os.listdir() == []


def test_a_mismatch_says_how_large_it_is():
    assert against(model, update=True).ok
    assert (against(model).status, against(model).ok) == ("identical", True)
    slight = against(lambda x: {**model(x), "y": np.nextafter(x / 4, np.float32(9))})
    assert (slight.status, slight.ok, slight.differences[0].max_ulp) == ("rounding", False, 1)
    large = against(lambda x: {**model(x), "y": x / 2, "count": 3})
    assert [(each.output, each.max_abs) for each in large.differences] == [
        ("output['y']", 1.25),
        ("output['count']", None),
    ]
    assert "look for a change in the code" in large.reason
    assert against(lambda x: x).differences[0].what == "structure"


def test_changed_inputs_are_called_that_even_if_the_outputs_agree():
    against(np.abs, update=True)
    result = against(np.abs, -X)
    assert (result.status, result.reason[:32]) == ("different", "The inputs changed (argument 1).")


def test_an_input_that_cannot_be_compared_hides_none_beside_it():
    against(lambda batch: 1, {"x": X, "model": print}, update=True)
    assert "changed (argument 1['x'])" in against(lambda batch: 1, {"x": -X, "model": print}).reason


def test_without_values_the_summaries_give_the_size():
    against(np.abs, update=True, store_values=False)
    assert json.loads(Path(PATH).read_text())["values"] == {}
    [difference] = against(np.negative).differences
    assert (difference.first[:22], difference.second[:25]) == (
        "min 0, mean 2.5, max 5",
        "min -5, mean -2.5, max -0",
    )


@fresh
def test_what_changed_in_the_environment_comes_likeliest_first():
    detsdk.lock(1, threads=1)
    against(np.abs, update=True)
    detsdk.lock(2, threads=1)
    os.environ["NCCL_ALGO"] = "Tree"
    report = detsdk.verify(np.negative, X, reference=PATH)
    assert [each.what for each in report.checks[-1].changes] == ["the lock's seed", "NCCL_ALGO"]
    assert "the lock's seed 1 -> 2" in flowing(report)
    assert os.getcwd() not in Path(PATH).read_text()
    json.dumps(report.to_dict(), allow_nan=False)


dtypes = st.one_of(arrays.scalar_dtypes(), arrays.unicode_string_dtypes(), st.just(np.longdouble))


@pytest.mark.slow
@given(arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0)))
def test_any_array_matches_itself_and_no_other(array):
    assert against(lambda _: array.T, update=True).status == "identical"
    if array.size and array.dtype.kind in "iu":
        [difference] = against(lambda _: np.asarray(~array.T).astype(array.dtype)).differences
        assert difference.differing == array.size


def test_nothing_is_stored_of_a_function_that_fails_a_check():
    against(model, update=True)
    before = Path(PATH).read_bytes()
    for checks in "rerun", "reference":
        result = against(lambda x: np.random.rand(), update=True, checks=checks)
        assert (result.ok, "Nothing was stored" in result.reason) == (False, True)
    assert Path(PATH).read_bytes() == before


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda text: text[:-40], "damaged-file"),
        (lambda text: text.replace('"max": 1.25', '"max": 1.5'), "its checksum differs"),
        (lambda text: text.replace('"max": 1.25', '"max": NaN'), "its checksum differs"),
        (lambda text: text.replace('reference": 1', 'reference": 2'), "newer-format"),
        (lambda text: f"<<<<<<< HEAD\n{text}", "Restore it from version control"),
        (lambda text: text[:9], "damaged-file"),
        (lambda text: "", "damaged-file"),
        (lambda text: "[]", "is not a reference"),
    ],
)
def test_a_damaged_reference_is_refused(edit, complaint):
    against(model, update=True)
    Path(PATH).write_text(edit(Path(PATH).read_text()))
    with refuses(complaint):
        against(model)


def test_line_ends_and_formatters_do_not_count():
    against(model, update=True)
    text = Path(PATH).read_text()
    for other in text.replace("\n", "\r\n"), json.dumps(json.loads(text), sort_keys=True):
        Path(PATH).write_bytes(other.encode("utf-8-sig"))
        assert against(model).ok
        assert against(model, update=True).ok


def test_another_file_is_not_replaced():
    for text, complaint in (
        ('{"detsdk_reference": "a"}', "not replaced"),
        ('{"detsdk_reference": 2}', "newer"),
    ):
        script(text, PATH)
        with refuses(complaint):
            against(model, update=True)
        assert Path(PATH).read_text() == text


@posix_only
@fresh
def test_a_full_disk_keeps_the_old_reference():
    import resource

    against(model, update=True)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    with refuses("Cannot write references/model.json: File too large"):
        against(lambda x: np.ones(100_000), update=True)
    assert (against(model).ok, os.listdir("references")) == (True, ["model.json"])


def test_a_stored_reference_still_opens_whole():
    path = ROOT / "tests/stored/reference-1.json"
    assert detsdk.verify(model, X, reference=path)
    [difference] = detsdk.verify(lambda x: model(x * 2), X, reference=path).checks[-1].differences
    assert difference.max_abs == 1.25


MODULE = """
import os
print("noise on stdout")
def double(x, scale=2): return x * scale
def leaky(x): return x - x.mean(0)
def broken(x): raise KeyError("mine")
def crashes(): os.abort()
def hangs(): __import__("time").sleep(600)
"""


@pytest.mark.slow
def test_a_function_on_the_command_line():
    script(MODULE, "pkg/net.py")
    np.save("x.npy", X)
    np.savez("both.npz", X, scale=np.float32(2))
    options = "--input", "x.npy", "--reference", PATH
    assert "does not exist" in cli("verify", "pkg.net:double", *options, status=2).stderr
    cli("verify", "--update", "pkg/net.py:double", *options)
    report = json.loads(cli("verify", "pkg.net:double", *options, "--format=json").stdout)
    assert [each["name"] for each in report["checks"]] == ["rerun", "reference"]
    assert report["environment"]["lock"]["seed"] == 0
    assert (
        "passes 6 checks"
        in cli("verify", "pkg.net:double", "--input=both.npz", "--checks=all").stdout
    )
    leaky = cli("verify", "--checks", "batch-size", "--input", "x.npy", "pkg.net:leaky", status=1)
    assert leaky.stdout.startswith("pkg.net:leaky fails batch-size: ")
    broken = cli("verify", "pkg.net:broken", "--input=x.npy", status=3).stderr
    assert ("KeyError: 'mine'" in broken, "sys.path" in broken) == (True, False)
    assert "[program-timeout]" in cli("verify", "pkg.net:hangs", "--timeout=1", status=3).stderr
    assert "SIGABRT" in cli("verify", "pkg.net:crashes", status=3).stderr or os.name == "nt"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("net:doubel", "Did you mean 'double'"),
        ("net:double --checks rowz", "Did you mean 'rows'"),
        ("absent:f", "no module 'absent'"),
        ("net:double --input objects.npy", "nothing is unpickled"),
        ("net:double --input net.py", "not a .npy or .npz"),
        ("net:double --input cut.npz", "Cannot read the input cut.npz"),
        ("net:double extra", "Name one model"),
        ("absent.onnx", "does not exist"),
        ("model.pt", "Export it as"),
        ("--checks rows net.py", "A program can only be rerun"),
    ],
)
def test_bad_input_on_the_command_line(words, complaint):
    script(MODULE, "net.py")
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    np.savez("cut.npz", X)
    os.truncate("cut.npz", 100)
    assert complaint in cli("verify", *words.split(), status=2).stderr


TESTS = """
import json, os, random, sys
import numpy as np, pytest
import detsdk

@pytest.fixture(scope="module")
def shared(): return np.random.rand(7)

@pytest.fixture
def x(): return np.random.rand(3)

def log(name, value):
    with open(f"{os.environ['LOG']}-{name}", "w") as file: json.dump(value, file)

@pytest.mark.detsdk(7)
@pytest.mark.parametrize("name", ["a", "b"])
def test_marked(name, shared, x): log(name, [*x, np.random.rand(), random.random()])

def test_plain(): log("plain", detsdk.status().locked)

class TestModel:
    @pytest.mark.parametrize("case", ["a/b", "A/b"])
    def test_output(self, detsdk_verify, x, case):
        detsdk_verify(lambda x: x * int(os.environ.get("SCALE", 1)), x)
        detsdk_verify(len, case)
"""


@pytest.mark.slow
def test_the_plugin_beside_xdist_and_randomly():
    def run(log, *options, status=0, **variables):
        command = "-m", "pytest", "--rootdir=.", "--strict-markers", "-q", *options
        output = python(*command, env={"LOG": log, **variables}, status=status).stdout
        return output, [json.loads(Path(f"{log}-{n}").read_text()) for n in ("a", "b", "plain")]

    script(TESTS, "test_model.py")
    output, (a, b, is_locked) = run("first", "-p", "no:randomly", status=1)
    assert "Store it with --detsdk-update" in output
    assert (a, is_locked) == (b, False)
    assert a[:4] == np.random.RandomState(7).rand(4).tolist()
    _, logged = run("second", "--detsdk-update", "-n2", "-p", "randomly", "--randomly-seed=1")
    assert logged == [a, b, False]
    assert len(os.listdir("references/test_model")) == 4
    assert run("third", "--detsdk", "--randomly-seed=2")[1] == [a, b, True]
    assert "fails reference" in run("fourth", status=1, SCALE="2")[0]


def test_the_plugin_imports_nothing_until_it_is_asked():
    source = "import sys\ndef test_it(): assert not {'numpy', 'detsdk._lock'} & set(sys.modules)"
    others = "-p", "no:randomly", "-p", "no:hypothesispytest"
    python("-m", "pytest", "--rootdir=.", *others, script(source, "test_it.py"))


@given(st.text(min_size=1), st.text(min_size=1))
def test_file_names_are_safe_and_distinct(first, second):
    names = [file_name(f"test_{each}") for each in (first, second)]
    assert (names[0].lower() == names[1].lower()) == (first == second)
    assert not set("".join(names)) & set('/\\:*?"<>| ')


@needs("mxnet")
@fresh
def test_a_gluon_models_weights_explain_a_mismatch_if_the_reference_has_their_digest():
    import mxnet as mx

    layer, x = mx.gluon.nn.Dense(2, in_units=3), mx.nd.array(X)
    layer.initialize()
    against(layer, x, update=True)
    older = Path("older.json")  # from a release that had no digest for Gluon
    reference_file.write(older, {**reference_file.read(Path(PATH)), "weights": None})
    assert against(layer, x).ok
    assert detsdk.verify(layer, x, reference=older)

    layer.bias.set_data(layer.bias.data() + 1)
    assert [each.what for each in against(layer, x).changes] == ["the weights"]
    result = detsdk.verify(layer, x, reference=older).checks[-1]
    assert (result.status, result.changes) == ("different", ())
    assert "a change in the code or the weights" in result.reason
