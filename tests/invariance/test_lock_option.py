"""lock(batch_invariant=True) reaches every thread and child, and claims no more than holds."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cli, fresh, needs, python, script, verified, warns

import detsdk

QUIET = {"skip": ["audit"], "threads": 1}


def bits(_=None, *, as_layer=True):
    """A product, whose bits tell invariant operations from torch's own."""
    import torch

    values = torch.from_numpy(np.random.default_rng(0).standard_normal((16, 301), "float32"))
    layer, x = torch.nn.Linear(301, 7, bias=False), values[7:].clone()
    with torch.no_grad():
        layer.weight.copy_(values[:7])
        return (layer(x) if as_layer else torch.nn.functional.linear(x, layer.weight)).tolist()


def in_new_thread():
    found = []
    thread = threading.Thread(target=lambda: found.append(bits(as_layer=False)))
    thread.start()
    thread.join()
    return found[0]


@needs("torch")
@fresh
def test_it_holds_in_old_and_new_threads_and_is_taken_back():
    detsdk.lock(0, **QUIET)
    import torch

    plain = bits()
    with detsdk.request_seeds([0]):
        invariant = bits()
    assert plain != invariant
    with ThreadPoolExecutor(1) as pool:

        def everywhere():
            return [bits(), in_new_thread(), pool.submit(bits, as_layer=False).result()]

        assert everywhere() == [plain] * 3
        with detsdk.lock(0, batch_invariant=True, **QUIET) as report:
            assert (report.ok, report.batch_invariant) == (True, True)
            assert everywhere() == [invariant] * 3
        assert everywhere() == [plain] * 3
        assert not torch.overrides.has_torch_function([torch.ones(1)])

        go, found = threading.Event(), []
        waiting = threading.Thread(target=lambda: go.wait() and found.append(bits()))
        waiting.start()
        detsdk.lock(0, batch_invariant=True, **QUIET)
        go.set()
        waiting.join()
        assert found == [invariant]

        def request():
            with detsdk.lock(7):
                return bits(as_layer=False)

        detsdk.lock(1)
        assert [pool.submit(request).result(), *everywhere()] == [invariant] * 4
        with detsdk.lock(batch_invariant=False) as report:
            assert not report.batch_invariant
            assert everywhere() == [plain] * 3
        assert everywhere() == [invariant] * 3
        assert detsdk.status().ok
        detsdk.lock(batch_invariant=False)
        assert everywhere() == [plain] * 3


_CHILDREN = """
import detsdk

detsdk.lock(0)

import json, multiprocessing, sys

sys.path.insert(0, {tests!r})
from invariance.test_lock_option import bits

if __name__ == "__main__":
    pending = detsdk.status().batch_invariant
    import torch

    found = [bits()]
    found += torch.utils.data.DataLoader([0], collate_fn=bits, num_workers=1)
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            found.append(pool.apply(bits))
    report = detsdk.status()
    with detsdk.lock(batch_invariant=False):
        plain = bits()
    print(json.dumps([pending, report.ok, found == found[:1] * 4, plain in found, repr(report)]))
"""


@needs("torch")
def test_it_comes_from_the_project_before_torch_and_reaches_children():
    script("[tool.detsdk]\nbatch-invariant = true\nskip = ['audit']", "pyproject.toml")
    result = python(script(_CHILDREN.format(tests=str(ROOT / "tests"))))
    *answers, verdict = json.loads(result.stdout)
    assert answers == [True, True, True, False]
    assert "batch-invariant in PyTorch only" in verdict


@needs("torch", "transformers")
@fresh
def test_a_step_of_reinforcement_learning_scores_what_was_sampled():
    detsdk.lock(0, batch_invariant=True, **QUIET)
    import torch
    from support.serving import PROMPTS, language_model, padded

    made = language_model()
    made.save_pretrained("model")
    model, batch = type(made).from_pretrained("model"), padded(PROMPTS)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    options = {"min_new_tokens": 4, "max_new_tokens": 4, "do_sample": True}
    for _ in range(2):
        sampled = model.eval().generate(
            **batch, **options, output_logits=True, return_dict_in_generate=True
        )
        mask = torch.nn.functional.pad(batch["attention_mask"], (0, 4), value=1)
        logits = model.train()(sampled.sequences, attention_mask=mask).logits[:, -5:-1]
        assert logits.equal(torch.stack(sampled.logits, 1))
        logits.log_softmax(-1).gather(-1, sampled.sequences[:, -4:, None]).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    assert not model.lm_head.weight.equal(made.lm_head.weight)
    base = model.eval().base_model  # its class was imported under the lock
    assert base.forward(**batch)[0].equal(base(**batch)[0])
    assert detsdk.status().ok


@needs("onnx", "onnxruntime", "cv2")
@fresh
def test_a_library_that_it_does_not_cover_makes_the_report_not_ok():
    detsdk.lock(0, batch_invariant=True, **QUIET)
    import cv2
    import onnxruntime
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    session, rows = onnxruntime.InferenceSession(model.SerializeToString()), np.ones((3, 2), "f")
    cv2.resize(rows, (4, 4))
    detsdk.batch_invariant(session)(rows)
    with detsdk.lock(skip=["onnxruntime.batch-use"]):
        session.run(None, {"x": rows})
    assert detsdk.status().ok
    with warns("covers only PyTorch, and onnxruntime is in use"):
        session.run(None, {"x": rows})
    assert not detsdk.status().ok
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), "uint8"))
    net.setInput(rows)
    with warns("opencv is in use"):
        net.forward()


@needs("torch")
@pytest.mark.extended
def test_it_is_not_called_portable():
    source = """
        import detsdk
        detsdk.lock(0, portable=True, batch_invariant=True, skip=["audit"])
        import torch
        torch.nn.Linear(3, 3)(torch.ones(3))
        print(detsdk.status().ok, *detsdk.status().not_portable)
    """
    assert python(script(source)).stdout == "False torch's invariant operations\n"


def test_a_receipt_from_before_the_option_shows_no_change_of_it():
    old = (ROOT / "tests/stored/receipt-1.jsonl").read_text()
    Path("old.jsonl").write_text(old)
    for value, is_changed in ("false", False), ("true", True):
        added = f'"worker_invariant":false,"batch_invariant":{value}'
        Path("new.jsonl").write_text(old.replace('"worker_invariant":false', added))
        report = detsdk.compare("old.jsonl", "new.jsonl")
        assert ("batch_invariant" in json.dumps(report.to_dict())) == is_changed


@fresh
def test_a_reference_from_before_the_option_shows_it_only_once_it_is_on():
    from detsdk._verify.calls import reference_file

    def changes():
        report = detsdk.verify(lambda: np.zeros(2), reference="old.json")
        return [change.what for check in report.checks for change in check.changes]

    detsdk.lock(0, **QUIET)
    detsdk.verify(lambda: np.ones(2), reference="old.json", update=True)
    stored = reference_file.read(Path("old.json"))
    del stored["lock"]["batch_invariant"]
    reference_file.write(Path("old.json"), stored)
    assert changes() == []
    detsdk.lock(batch_invariant=True)
    assert changes() == ["the lock's batch_invariant"]


_TRAINING = """
import torch

model = torch.nn.Linear(301, 7)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
model(torch.randn(9, 301)).square().sum().backward()
optimizer.step()
assert model(torch.ones(9, 301))[:1].equal(model(torch.ones(1, 301)))
"""


@needs("torch")
@pytest.mark.extended
def test_verify_with_a_cold_cache_and_a_receipt_without_a_compiler():
    cache = Path.cwd().with_name(f"{Path.cwd().name}-cache")
    name, cold = script(_TRAINING), {"XDG_CACHE_HOME": str(cache)}
    assert verified("--runs=2", "--batch-invariant", name, status=0, env=cold)["ok"]
    cli("run", "--batch-invariant", "--receipt=with.jsonl", name, env=cold)
    # No folder can be made inside a file.
    bare = {"XDG_CACHE_HOME": f"{Path(name).resolve()}/cache", "CC": "/bin/false"}
    bare["DETSDK_BATCH_INVARIANT"] = "1"
    assert "slow-kernels" in cli("run", "--receipt=without.jsonl", name, env=bare).stderr
    report = detsdk.compare("with.jsonl", "without.jsonl")
    assert not report.ok
    assert "invariant kernels" in report.divergence.cause
