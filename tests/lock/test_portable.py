"""lock(portable=True). `nox -s portable` has the part that needs an emulator."""

import json
import os
import platform
import re
from importlib import import_module, metadata
from pathlib import Path

import pytest
from support import (
    ROOT,
    call,
    cli,
    control,
    flowing,
    fresh,
    needs,
    program,
    python,
    refuses,
    script,
    warns,
)

import detsdk
from detsdk._system import RECORD_VARIABLE
from detsdk._verify.programs import lock_record

STORED = json.loads((ROOT / "tests/stored/portable-digests.json").read_text())
HAS_OLD_NUMPY = tuple(map(int, metadata.version("numpy").split(".")[:2])) < (1, 26)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64 Linux")
supported = pytest.mark.skipif(
    HAS_OLD_NUMPY or platform.machine() != "x86_64", reason="needs x86-64 and NumPy 1.26"
)


def work(*arguments, **variables):
    return json.loads(python(ROOT / "tools/portable_work.py", *arguments, env=variables).stdout)


def differing(first, second):
    return [name for name in first["digests"] if first["digests"][name] != second["digests"][name]]


@pytest.mark.slow
@supported
@needs("torch")
def test_this_cpu_gives_the_stored_digests():
    found = work("numpy", "torch", "training", OMP_NUM_THREADS="3")
    stored = [each for each in STORED if each["versions"] == found["versions"]]
    if not stored:  # CI fails if a test is skipped everywhere
        pytest.skip(f"no digests are stored for {found['versions']}")
    assert differing(stored[0], found) == []


def test_digests_are_stored_for_the_versions_that_ci_installs():
    pins = dict(re.findall(r"(?m)^(\w+)==(\S+)", (ROOT / "recipes/pytorch.txt").read_text()))
    versions = [each["versions"] for each in STORED]
    assert (pins["numpy"], pins["torch"]) in [
        (v["numpy"], v["torch"].split("+")[0]) for v in versions
    ]


@pytest.mark.slow
@supported
def test_numpy_follows_the_machine_without_it_and_not_with_it():
    older = {"OPENBLAS_CORETYPE": "Sandybridge", "OMP_NUM_THREADS": "1"}
    assert differing(work("--plain", "numpy"), work("--plain", "numpy", **older))
    assert not differing(work("numpy"), work("numpy", **older))


@supported
@fresh
def test_the_report():
    assert detsdk.lock(1, portable=True).portable
    import numpy  # noqa: F401

    report = detsdk.status()
    assert (report.ok, report.threads, report.not_portable) == (True, 2, ())
    assert {control(n).state for n in ("numpy.portable-simd", "native.portable-blas")} == {
        "applied"
    }
    assert "2 threads, portable:" in str(report)
    assert detsdk.lock(2).portable
    with warns("portable=False is ignored"):
        assert detsdk.lock(portable=False, threads=3).portable
    assert detsdk.lock().threads == 3


@supported
@fresh
def test_a_late_call_is_an_error_and_changes_nothing():
    import numpy  # noqa: F401
    import threadpoolctl  # noqa: F401  # it sets a variable

    before = dict(os.environ)
    for _ in range(2):
        with refuses("(?s)came too late.*before anything imports numpy.*because portable is on"):
            detsdk.lock(portable=True)
    assert dict(os.environ) == before
    assert not detsdk.status().locked


@supported
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="hides a feature through glibc")
@pytest.mark.parametrize(("hidden", "named"), [("AVX2", "AVX2"), ("FMA", "FMA3")])
def test_a_missing_feature_is_an_error(hidden, named):
    variables = {"GLIBC_TUNABLES": f"glibc.cpu.hwcaps=-{hidden}"}
    result = cli("run", "--portable", script("print('ran')"), env=variables, status=2)
    assert f"offers no {named}" in result.stderr
    assert not result.stdout


@on_x86
def test_numpy_tells_the_features_where_the_system_cannot(monkeypatch):
    from detsdk._environment import machine
    from detsdk._system import cpus

    listed = cpus.features()
    monkeypatch.setattr(cpus, "features", frozenset)
    told = machine.cpu_features.__wrapped__()
    assert "sse2" in told
    assert not listed or ("avx2" in told, "fma3" in told) == ("avx2" in listed, "fma" in listed)


@pytest.mark.skipif(not HAS_OLD_NUMPY, reason="needs an old NumPy")
@fresh
def test_an_old_numpy_is_an_error():
    with refuses("needs NumPy 1.26 or later"):
        detsdk.lock(portable=True)


@fresh
def test_options_that_would_undo_it_are_refused():
    for options in {"tf32": True}, {"onednn": True}, {"nnpack": True}:
        with refuses("portable cannot go with"):
            detsdk.lock(portable=True, **options)
    for name in "threads", "torch", "native.mkl-variable", "numpy.portable-simd":
        with refuses("which skip leaves out"):
            detsdk.lock(portable=True, skip=[name])
    assert not detsdk.status().locked


@supported
def test_workers_ranks_and_commands_keep_it_and_its_thread_count():
    source = """
        import multiprocessing, subprocess
        def look(_=None):
            report = detsdk.status()
            return [report.portable, report.threads, report.ok]
        if __name__ == "__main__" and sys.argv[1:]:
            print(json.dumps(look()))
        elif __name__ == "__main__":
            found = []
            for method in "fork", "spawn":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    found += pool.map(look, [0])
            rank = {**os.environ, "RANK": "1", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "64"}
            code = "import detsdk; s = detsdk.status(); print(+s.portable, s.threads, +s.ok)"
            words = subprocess.check_output([sys.executable, "-c", code], env=rank).split()
            show(found=[*found, list(map(int, words))])
    """
    assert program(source, portable=True)["found"] == [[True, 2, True]] * 3


@pytest.mark.slow
@supported
def test_the_command_line():
    name = script("import numpy, detsdk; print(detsdk.status())")
    assert "2 threads, portable:" in cli("run", "--portable", name).stdout
    script("import numpy as np\ndef f():\n    return np.ones((9, 9)) @ np.ones(9)", "model.py")
    cli("verify", "--portable", "--checks=threads,process", "model:f")


def compare_with_torchs_own(name, function, *inputs):
    """Values, gradients and the order of memory, against float64 or torch's own kernels."""
    import torch

    def run(dtype):
        given = [each.detach().to(dtype).requires_grad_() for each in inputs]
        output = function(*given)
        upstream = (torch.arange(output.numel()) % 7 - 2).to(dtype).view(output.shape)
        return [output, *torch.autograd.grad(output, given, upstream)]

    ours, theirs = run(torch.float32), run(torch.float64)
    for found, expected in zip(ours, theirs):
        assert found.shape == expected.shape, name
        assert (found - expected).abs().max() <= 2e-5 * expected.abs().max(), name
    assert ours[0].is_contiguous() == theirs[0].is_contiguous(), name


@supported
@needs("torch")
@fresh
def test_the_products_and_convolutions_are_right():
    detsdk.lock(0, portable=True)
    import random

    import torch

    assert control("torch.portable-products").state == "applied"
    pick, rand, nn = random.Random(0).choice, torch.randn, torch.nn.functional
    for _ in range(30):
        m, k, n = (pick([1, 5, 130, 700]) for _ in range(3))
        a, b = pick([rand(m, k), rand(k, m).t()]), pick([rand(k, n), rand(n, k).t()])
        compare_with_torchs_own((m, k, n), torch.mm, a, b)
        compare_with_torchs_own((m, k, n), lambda a, b: a[:, ::2] @ b[::2], a, b)
        compare_with_torchs_own(
            (m, k, n), torch.addmm, pick([rand(n), rand(m, n), rand(m, 1)]), a, b
        )
        compare_with_torchs_own((m, k, n), torch.bmm, rand(6, m, k), b.expand(6, k, n))
    for _ in range(80):
        space, channels = pick([1, 2, 2, 3]), pick([1, 3, 16])
        groups, outputs = pick([(1, 1), (1, 24), (channels, channels), (channels, 2 * channels)])
        sizes = [pick([9, 14]) for _ in range(space)]
        x = rand(pick([1, 5]), channels, *sizes)
        x = x.contiguous(memory_format=torch.channels_last) if space == 2 and pick([0, 1]) else x
        weight = rand(outputs, channels // groups, *(pick([1, 2, 3]) for _ in sizes))
        options = (*([pick(c) for _ in sizes] for c in ([1, 2, 3], [0, 1, 4], [1, 2])), groups)
        convolve = getattr(nn, f"conv{space}d")
        name = x.shape, weight.shape, options
        compare_with_torchs_own(
            name, lambda *given, f=convolve, o=options: f(*given, *o), x, weight, rand(outputs)
        )
    compare_with_torchs_own("in chunks", nn.conv2d, rand(5, 32, 60, 60), rand(8, 32, 3, 3))
    layer, x = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True).eval(), rand(4, 16, 64)
    with torch.no_grad():
        fused = layer(x)
    torch.testing.assert_close(fused, layer(x))
    for bad in (
        lambda: rand(200, 99) @ rand(100, 200),
        lambda: nn.conv1d(rand(1, 2, 2), rand(1, 2, 3)),
    ):
        with pytest.raises(RuntimeError, match=r"cannot be multiplied|Kernel size"):
            bad()


@supported
@needs("torch")
@fresh
def test_a_traced_scripted_or_exported_model_is_right_at_other_sizes():
    detsdk.lock(0, portable=True)
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.linear = nn.Conv2d(16, 96, 3), nn.Linear(96, 96)

        def forward(self, x):
            rows = self.linear(self.convolution(x).flatten(2).mT).abs().sqrt()
            return (rows.mT @ rows).mean(0) @ self.linear.weight

    model, first, other = Model(), torch.rand(2, 16, 20, 20), torch.rand(3, 16, 21, 21)
    sizes = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)]
    exported = torch.export.export(model, (first,), dynamic_shapes=sizes).module()
    for each in torch.jit.trace(model, first), torch.jit.script(model), exported:
        torch.testing.assert_close(each(other), model(other), rtol=1e-4, atol=1e-3)


def outcomes_of_functions():
    import torch

    special = [0.0, -0.0, 1.0, -1.0, 0.3, 1e-40, 7.5, float("inf"), float("nan")]
    floats = [
        torch.tensor(special, dtype=d) for d in (torch.float32, torch.float64, torch.bfloat16)
    ]
    others = torch.arange(6).view(2, 3).t(), torch.tensor(0.25), torch.ones(0), torch.tensor([4j])
    names = "sqrt asin acos atan tan log log2 log10 logit"
    calls = [*((name,) for name in names.split()), ("logit", 0.1), ("pow", 0.5), ("pow", 2)]
    square = torch.tensor([[4.0, 1.0], [1.0, 3.0]])
    for x in *floats, *others, floats[0][4:5].expand(3):
        for name, *args in calls:
            yield lambda x=x, n=name, a=args: getattr(torch, n)(x, *a)
            yield lambda x=x, n=name, a=args: getattr(x.clone(), f"{n}_")(*a)
            for dtype in torch.float64, torch.int64:
                out = torch.empty(0, dtype=dtype)
                yield lambda x=x, n=name, a=args, o=out: getattr(torch, n)(x, *a, out=o)
    for matrix in square, -square, square.double(), square.expand(2, 2, 2):
        yield lambda m=matrix: torch.linalg.cholesky(m, upper=True)
        yield lambda m=matrix: torch.linalg.cholesky(m, out=m.new_empty(0))
        yield lambda m=matrix: torch.linalg.cholesky_ex(m).info


@supported
@needs("torch")
@fresh
def test_the_replaced_functions_behave_like_torchs_own():
    def outcomes():
        for each in outcomes_of_functions():
            try:
                yield each()
            except RuntimeError as error:
                yield type(error)

    with detsdk.lock(0, portable=True):
        import numpy as np
        import torch

        ours, x = list(outcomes()), torch.rand(100_000)
        exact = torch.from_numpy(np.sqrt(x.numpy()))
        roots = x.sqrt(), x**0.5, torch._foreach_sqrt([x])[0], x.clone().sqrt_()
        assert all(torch.equal(each, exact) for each in roots)
        assert roots[0].resize_(200_000).numel() == 200_000
    assert not torch.equal(x.sqrt(), exact)
    for number, (found, expected) in enumerate(zip(ours, outcomes())):
        if isinstance(expected, type):
            assert found is expected, number
        else:
            close = {"rtol": 1e-6, "atol": 1e-7, "equal_nan": True, "check_stride": True}
            torch.testing.assert_close(found, expected, **close, msg=f"{number} {found} {expected}")


@supported
@needs("torch")
@pytest.mark.filterwarnings("ignore")
@fresh
def test_a_replaced_kernel_is_drift():
    detsdk.lock(0, portable=True)
    import torch

    library = torch.library.Library("aten", "IMPL")
    library.impl("sqrt", torch.abs, "CPU", allow_override=True)
    assert control("torch.portable-functions").state == "drifted"
    library._destroy()
    assert detsdk.status().ok


@supported
@needs("torch")
@pytest.mark.parametrize(
    ("use", "is_named"),
    [
        ("model(x)", False),
        ("x.to_mkldnn()", True),
        ("torch.jit.optimize_for_inference(torch.jit.script(model))(x)", True),
    ],
)
def test_onednns_own_layout_is_named_in_the_report_and_at_exit(use, is_named):
    source = f"""
        import detsdk
        detsdk.lock(0, portable=True)
        import torch
        model, x = torch.nn.Conv2d(16, 32, 3).eval(), torch.rand(2, 16, 30, 30)
        {use}
        print(*detsdk.status().not_portable)
    """
    result = python(script(source))
    assert ("to_mkldnn" in result.stdout) == is_named
    assert result.stderr.count("Portable mode does not cover to_mkldnn") == is_named


def uncovered():
    detsdk.lock(0, portable=True, skip=["audit"])
    import cv2
    import jax
    import numba
    import numpy as np
    import onnxruntime
    import polars
    import tensorflow as tf

    assert detsdk.status().ok
    model = onnxruntime.InferenceSession(
        import_module("onnxruntime.datasets").get_example("mul_1.onnx")
    )
    uses = {
        "tensorflow": lambda: tf.function(tf.reduce_sum, jit_compile=True)(tf.ones(3)),
        "jax": lambda: jax.numpy.ones(3).sum(),
        "onnxruntime": lambda: model.run(None, {"X": np.ones((3, 2), "float32")}),
        "opencv": lambda: cv2.blur(np.ones((3, 3)), (2, 2)),
        "numba": numba.njit(lambda: 1),
        "polars": lambda: polars.Series([1.0]).sum(),
    }
    for name, use in uses.items():
        with warns(f"does not cover {name}"):
            use()
        assert detsdk.status().not_portable[-1] == name
    report = detsdk.status()
    pins = {each.name: each.state for each in report.controls if "portable" in each.name}
    return report.ok, report.not_portable, flowing(report), pins


@supported
@needs("tensorflow", "jax", "onnxruntime", "cv2", "numba", "polars")
def test_the_report_says_what_is_not_covered():
    ok, names, text, pins = call(uncovered)
    assert not ok
    assert {"tensorflow", "jax", "onnxruntime"} <= set(names)
    assert "portable except for tensorflow" in text
    assert "does not cover onnxruntime: its kernels follow the CPU" in text
    assert pins["jax.portable-flags"] == pins["tensorflow.portable-simd"] == "applied"


@supported
@needs("cv2")
def test_strict_refuses_an_uncovered_library_also_in_a_worker():
    source = """
        import detsdk
        detsdk.lock(0, portable=True, strict=True, skip=["audit"])
        import cv2, multiprocessing, numpy
        blur = lambda: cv2.blur(numpy.ones((3, 3)), (2, 2))
        child = multiprocessing.get_context("fork").Process(target=blur)
        child.start()
        child.join()
        print(child.exitcode, *detsdk.status().not_portable)
    """
    result = python(script(source), status=1, env={RECORD_VARIABLE: "record"})
    assert result.stdout.split() == ["1", "opencv"]
    assert lock_record.read(Path("record")).not_portable == ("opencv",)
