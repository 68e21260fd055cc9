"""The lock in JAX."""

import os
import sys
from pathlib import Path

from support import control, fresh, needs, python, refuses, script, states, warns

import detsdk

FLAG = "--xla_gpu_deterministic_ops"


@needs("jax")
@fresh
def test_jax_keeps_the_scripts_flags_and_gets_the_count():
    detsdk.lock(threads=3, tf32=False, skip=["audit"])
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    import jax

    assert len(jax.devices("cpu")) == 2
    assert os.environ["XLA_FLAGS"].endswith(f"=2 {FLAG}=true")
    assert jax.config.jax_default_matmul_precision == "highest"
    assert set(states("jax").values()) == {"applied"}
    if sys.platform == "linux":
        jax.numpy.ones((512, 512)).sum().block_until_ready()
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        assert names.count("tf_XLAEigen\n") == 3


@needs("jax")
@fresh
def test_jax_reports_a_conflicting_flag_and_a_late_count():
    import jax

    os.environ["XLA_FLAGS"] = f"{FLAG}=false"
    with warns("XLA_FLAGS was"), detsdk.lock(skip=["audit"]):
        assert os.environ["XLA_FLAGS"] == f"{FLAG}=true"
    jax.numpy.ones(2)
    with warns("jax.threads came too late"):
        detsdk.lock(threads=os.cpu_count() + 1, skip=["audit"])
    assert control("jax.deterministic-ops").state == "too-late"


@needs("jax")
@fresh
def test_a_flag_that_would_kill_xla_is_not_found():
    import jax  # noqa: F401

    from detsdk._libraries.jax.controls import _knows

    assert _knows("jaxlib", FLAG.lstrip("-"))
    assert not _knows("jaxlib", "xla_gpu_a_flag_that_never_was")
    assert not _knows("jaxlib", "xla_gpu_enable_cudnn_frontend")  # removed, and its name reserved


@needs("jax")
@fresh
def test_a_bad_build_warns_once_and_is_really_bad():
    detsdk.lock()
    with warns(r"^known-fault: jaxlib 0\.10\.2 has a known fault.*0\.10\.1") as caught:
        import jax
    import numpy as np

    assert len(caught) == 1
    assert [finding.id for finding in detsdk.lock().findings] == ["jaxlib-cpu-matvec-reduce"]
    assert not detsdk.status()
    x = np.zeros((40_000, 3), "float32")
    x[:, 1] = np.arange(len(x)) % 1000
    scale = 2 * jax.numpy.eye(3)
    squares = jax.jit(jax.vmap(lambda row: ((scale @ row) ** 2).sum()))(x)
    assert (np.asarray(squares) != 4 * x[:, 1] ** 2).any()


@needs("jax")
@fresh
def test_strict_refuses_a_bad_build_before_importing_it():
    detsdk.lock(strict=True)
    with refuses("jaxlib-cpu-matvec-reduce"):
        import jax
    assert not [name for name in sys.modules if name.startswith("jax")]
    detsdk.lock(strict=True, skip=["audit"])
    import jax

    assert jax.numpy.ones(2).sum() == 2


@needs("jax")
def test_a_late_lock_audits_what_the_script_itself_imported():
    source = "import jax.numpy as jnp\nimport detsdk\ndetsdk.lock(strict=True)"
    assert "jaxlib-cpu-matvec-reduce" in python(script(source), status=1).stderr
