"""The lock in PyTorch."""

import ctypes
import os
import random
import sys
import threading
import warnings

import pytest
from support import call, control, fresh, needs, python, refuses, script, states, warns

import detsdk

pytestmark = needs("torch")


@pytest.mark.parametrize("torch_first", [False, True])
@fresh
def test_everything_is_set_before_or_after_the_import(torch_first):
    if torch_first:
        import torch
    detsdk.lock(11, threads=3)
    import torch

    assert torch.equal(torch.rand(4), torch.rand(4, generator=torch.Generator().manual_seed(11)))
    assert random.random() == random.Random(11).random()
    assert torch.are_deterministic_algorithms_enabled()
    assert not torch.is_deterministic_algorithms_warn_only_enabled()
    assert (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic) == (False, True)
    assert (torch.get_num_threads(), torch.get_num_interop_threads()) == (3, 3)
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
    assert torch.backends.cudnn.allow_tf32
    assert torch.empty(3).isnan().all()
    assert "torch._dynamo" not in sys.modules
    assert states("torch")["torch.inductor"] == "pending"
    assert detsdk.status()


def racing_sums(locked):
    if locked:
        detsdk.lock(0, threads=4)
    import torch

    torch.set_num_threads(4)
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(2_000_000, generator=generator)
    places = torch.randint(0, 4, values.shape, generator=generator)
    sums = [torch.zeros(4).index_put_((places,), values, accumulate=True) for _ in range(10)]
    return len({each.numpy().tobytes() for each in sums})


def test_a_racing_kernel_varies_without_the_lock_and_repeats_with_it():
    assert call(racing_sums, locked=False) > 1
    assert call(racing_sums, locked=True) == 1


@fresh
def test_ops_raises_or_warns():
    import torch

    def put():
        torch.zeros(3).put_(torch.tensor([0]), torch.ones(1))

    detsdk.lock()
    with pytest.raises(RuntimeError, match="deterministic"):
        put()
    detsdk.lock(ops="warn")
    with pytest.warns(UserWarning, match="deterministic"):
        put()


@fresh
def test_inductor_is_deterministic_in_every_thread():
    detsdk.lock()
    import torch._inductor.config as config

    seen = [config.deterministic]
    thread = threading.Thread(target=lambda: seen.append(config.deterministic))
    thread.start()
    thread.join()
    assert seen == [True, True]
    assert control("torch.inductor").state == "applied"


def test_drift_is_seen_and_reported_once_at_exit():
    source = """
        import detsdk.auto, torch
        torch.backends.cudnn.benchmark = True
        torch.use_deterministic_algorithms(True, warn_only=True)
        print(*(each.name for each in detsdk.status().controls if each.state == "drifted"))
    """
    result = python(script(source))
    assert result.stdout.split() == ["torch.algorithms", "torch.cudnn-benchmark"]
    assert result.stderr.count("DeterminismWarning: drifted") == 2  # one for each control
    assert "torch.cudnn-benchmark has drifted (True)" in result.stderr


@fresh
def test_the_users_valid_values_are_kept_and_conflicts_reported():
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":16:8"
    import torch

    unusual = os.cpu_count() + 1
    torch.set_num_threads(unusual)
    torch.set_num_interop_threads(1)
    torch.backends.cudnn.benchmark = True
    with warns("torch.cudnn-benchmark: was True, and is now False"):
        report = detsdk.lock()
    assert report.ok
    assert (report.threads, torch.get_num_threads()) == (unusual, unusual)
    assert torch.get_num_interop_threads() == 1
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":16:8"


@fresh
def test_the_programs_own_inter_op_call_does_not_crash():
    count = os.cpu_count() + 1
    detsdk.lock(threads=count)
    import torch

    torch.set_num_interop_threads(count)
    with warns(r"skip=\['torch.interop-threads'\]"):
        torch.set_num_interop_threads(1)
    assert detsdk.lock(threads=1, strict=True)
    assert control("torch.interop-threads").state == "too-late"


@fresh
def test_mkl_after_its_first_call_is_too_late_and_strict_changes_nothing():
    import torch

    if not torch.backends.mkl.is_available():
        assert not detsdk.lock().findings
        assert control("torch.mkl-mode").state == "unsupported"
        return
    torch.randn(64, 64) @ torch.randn(64, 64)
    state, variables = torch.get_rng_state(), dict(os.environ)
    with refuses("torch.mkl-mode came too late"):
        detsdk.lock(1, strict=True)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.are_deterministic_algorithms_enabled()
    assert not detsdk.status().locked
    assert variables.items() <= os.environ.items()
    assert "MKL_CBWR" not in os.environ

    with warns("torch.mkl-mode came too late"):
        detsdk.lock(1)
    assert not detsdk.lock(1)  # still too late, but it has been said


def mkls_cpu_type():
    """The static int, -1 at first, that `mkl_vml_serv_cpu_detect` loads as its first step."""
    import torch

    path = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so")
    library = ctypes.CDLL(path) if os.path.exists(path) else None
    if not hasattr(library, "mkl_vml_serv_cpu_detect"):
        return None
    start = ctypes.cast(library.mkl_vml_serv_cpu_detect, ctypes.c_void_p).value
    code = ctypes.string_at(start, 6)
    if code[:2] != b"\x8b\x05":  # mov disp32(%rip),%eax
        return None
    return ctypes.c_int.from_address(start + 6 + int.from_bytes(code[2:], "little", signed=True))


def mkls_cpu_type_around_a_lock():
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class Refusing(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            assert "exp" not in str(operation)
            return operation(*args, **(kwargs or {}))

    if (cpu_type := mkls_cpu_type()) is None:
        return None
    torch.set_default_dtype(torch.bfloat16)
    state, seen = torch.get_rng_state(), [cpu_type.value]
    for skip in ["seeds", "torch.mkl-first-call"], ["seeds"]:
        with torch.device("meta"), Refusing():
            detsdk.lock(threads=2, skip=skip)
        seen.append(cpu_type.value)
    assert control("torch.mkl-first-call").state == control("torch.mkl-mode").state == "applied"
    assert torch.equal(torch.get_rng_state(), state)
    return seen


@fresh
def test_the_program_can_still_choose_atens_kernels_after_the_import():
    detsdk.lock(1)
    import torch

    os.environ["ATEN_CPU_CAPABILITY"] = "default"
    assert torch.backends.cpu.get_cpu_capability() == "DEFAULT"


def test_mkl_has_chosen_its_vector_kernels_before_threads_can_race_to():
    if (seen := call(mkls_cpu_type_around_a_lock)) is None:
        pytest.skip("this torch has no MKL whose choice can be read")
    assert [each == -1 for each in seen] == [True, True, False]


@fresh
def test_tf32_works_with_both_of_torchs_apis_and_is_restored():
    import torch

    torch.set_float32_matmul_precision("high")
    with detsdk.lock(tf32=False):
        assert control("torch.tf32").value == "off"
        assert torch.get_float32_matmul_precision() == "highest"
        assert not torch.backends.cudnn.allow_tf32
        with torch.backends.cudnn.flags():
            pass
        detsdk.lock(tf32=False)
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        assert control("torch.tf32").state == "drifted"
        assert detsdk.lock(tf32=True)
    assert torch.get_float32_matmul_precision() == "high"
    assert torch.backends.cudnn.allow_tf32


@fresh
def test_backend_options_choose_the_kernel():
    import torch

    def backend():
        x, weights = torch.ones(16, 8, 16, 16), torch.ones(8, 8, 3, 3)
        pair = [1, 1]
        return torch._C._select_conv_backend(
            x, weights, None, pair, pair, pair, False, [0, 0], 1
        ).name

    default = backend()
    with detsdk.lock(onednn=False, fill_memory=False):
        assert backend() == "Slow2d"
        assert not torch.utils.deterministic.fill_uninitialized_memory
    with detsdk.lock(onednn=False, nnpack=True):
        assert backend().startswith("Nnpack") == torch.backends.nnpack.is_available()
    assert backend() == default != "Slow2d"


@fresh
def test_a_with_block_restores_torch_and_says_what_it_cannot():
    import torch

    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with detsdk.lock(1, threads=os.cpu_count() + 1):
        torch.rand(3)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads
    assert not torch.are_deterministic_algorithms_enabled()
    assert not torch.backends.cudnn.deterministic
    assert "torch.interop-threads was not restored" in str(detsdk.status())


@fresh
def test_a_lock_in_another_thread_reaches_the_main_threads_pool():
    import torch

    torch.ones(10**6).sum()
    count = os.cpu_count() + 1
    thread = threading.Thread(target=detsdk.lock, kwargs={"threads": count})
    thread.start()
    thread.join()
    assert torch.get_num_threads() == count
    assert detsdk.status()


@fresh
def test_a_release_without_a_known_api_is_unsupported_and_not_applied():
    import torch

    del torch.get_deterministic_debug_mode, torch._C._get_nnpack_enabled
    torch.set_num_threads = lambda count: None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = detsdk.lock(1, threads=os.cpu_count() + 1, nnpack=False, skip=["native"])
    assert not report
    assert "torch.algorithms could not be set: AttributeError" in str(caught[0].message)
    found = states("torch")
    assert found["torch.algorithms"] == found["torch.nnpack"] == "unsupported"
    assert found["torch.threads"] != "applied"
    assert found["torch.seed"] == "applied"


@needs("torch")
@fresh
def test_a_statically_quantized_layer_runs_under_the_lock():
    detsdk.lock(0, skip=["audit"])
    import torch

    layer = torch.ao.nn.quantized.Linear(8, 3)
    layer.set_weight_bias(torch.quantize_per_tensor(torch.randn(3, 8), 0.05, 0, torch.qint8), None)
    x = torch.quantize_per_tensor(torch.rand(2, 5, 8), 0.02, 0, torch.quint8)
    locked = layer(x)
    with pytest.raises(RuntimeError, match="deterministic"):  # this would keep unwritten memory
        x.resize_(200)
    torch.set_deterministic_debug_mode(0)
    assert locked.int_repr().any()
    assert torch.equal(locked, layer(x))
