"""The switches for GPUs, as far as they show without one. `detsdk selftest` does the rest."""

import os
import sys
import types
import warnings

from support import control, fresh, needs, script, warns

import detsdk
from detsdk._environment.machine import variables

SWITCHES = {
    "FLASH_ATTENTION_DETERMINISTIC": "1",
    "NCCL_ALGO": "Ring",
    "NVTE_ALLOW_NONDETERMINISTIC_ALGO": "0",
    "VLLM_BATCH_INVARIANT": "1",
}


def imported(name, source=""):
    """A module in the place of one that cannot be installed without a GPU."""
    script(source, f"{name.replace('.', '/')}.py")
    sys.path.insert(0, os.getcwd())
    return __import__(name, fromlist=["*"])


@fresh
def test_the_variables_hold_for_a_block_and_are_no_fact_of_the_machine():
    for name in "torch", "transformers", "transformer_engine", "vllm":  # as if they were installed
        script("", f"{name}.py")
    sys.path.insert(0, os.getcwd())
    with detsdk.lock():
        assert {name: os.environ.get(name) for name in SWITCHES} == SWITCHES
        assert not SWITCHES.keys() & variables().keys()
        assert control("vllm.batch-invariant").state == "pending"
        imported("vllm")
        assert control("vllm.batch-invariant").state == "applied"
    assert not SWITCHES.keys() & os.environ.keys()


@fresh
def test_the_users_value_wins_and_is_a_problem_only_once_its_library_is_there():
    os.environ.update(VLLM_BATCH_INVARIANT="0", NCCL_ALGO="Tree")
    assert detsdk.lock().ok
    assert (variables()["VLLM_BATCH_INVARIANT"], os.environ["NCCL_ALGO"]) == ("0", "Tree")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        imported("vllm")
        assert not detsdk.lock().ok
    assert "your value lets results vary" in control("vllm.batch-invariant").detail
    assert detsdk.lock(skip=["vllm"]).ok


@fresh
def test_a_lock_after_the_import_is_too_late():
    imported("transformer_engine")
    with warns("before `import transformer_engine`"):
        assert not detsdk.lock().ok
    detsdk.lock(skip=["transformer_engine"])


@fresh
def test_flash_attention_gets_another_default_and_keeps_an_explicit_value():
    source = (
        "def flash_attn_func(q, causal=False, deterministic=False, probs=False): return locals()"
    )
    attend = imported("flash_attn.flash_attn_interface", source).flash_attn_func
    with detsdk.lock():
        assert attend(1) == {"q": 1, "causal": False, "deterministic": True, "probs": False}
        assert attend(1, deterministic=False)["deterministic"] is False
    assert attend(1)["deterministic"] is False


@needs("torch", "transformers")
@fresh
def test_transformers_asks_flash_attention_for_its_deterministic_backward_pass():
    from collections import defaultdict

    from transformers.modeling_flash_attention_utils import _process_flash_attention_kwargs

    def is_asked():
        supported = defaultdict(bool, deterministic=True)
        return _process_flash_attention_kwargs(4, 4, True, supports_mapping=supported)[
            "deterministic"
        ]

    assert not is_asked()
    detsdk.lock(skip=["threads"])
    assert is_asked()


@needs("onnxruntime")
@fresh
def test_onnx_runtimes_cuda_provider_gets_the_options_and_keeps_the_users():
    from onnxruntime.capi import onnxruntime_inference_collection as sessions

    from detsdk._libraries.onnxruntime.controls import _sessions

    names = ["CUDAExecutionProvider", "CPUExecutionProvider"]

    def options(**own):
        return sessions.check_and_normalize_provider_args(names, [own, {}], names)[1]

    with detsdk.lock(tf32=False):
        assert options() == [{"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}, {}]
        timed, _ = options(cudnn_conv_algo_search="EXHAUSTIVE", use_tf32=1)
        assert timed == {"cudnn_conv_algo_search": "EXHAUSTIVE", "use_tf32": "1"}
        session = sessions.Session()
        session._provider_options = {names[0]: timed}
        _sessions.add(session)
        assert control("onnxruntime.gpu-providers").state == "drifted"
        _sessions.discard(session)
    assert options() == [{}, {}]


@needs("triton")
@fresh
def test_triton_takes_the_first_configuration_that_runs_and_forgets_what_it_has_timed():
    import triton
    from triton.runtime.errors import OutOfResources

    launched = []

    def launch(*_, block, **__):
        if block == 64:
            raise OutOfResources(2, 1, "shared memory")
        launched.append(block)

    def timer(run, **_):
        run()
        return [launched[-1]] * 3

    kernel = types.SimpleNamespace(run=launch, fn=launch, arg_names=["x"])
    configs = [triton.Config({"block": size}) for size in (64, 32, 16)]
    tuned = triton.autotune(configs, key=["x"], do_bench=timer)(kernel)
    tuned.run(1)
    assert launched[-1] == 16
    with detsdk.lock():
        launched.clear()
        tuned.run(1)
        assert launched == [32, 32]
    tuned.run(2)
    assert launched[-1] == 16
