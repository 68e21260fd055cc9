"""Real jobs in jobs/, with their usual loggers and checkpoints, verify without a false alarm."""

import os
import shutil

import pytest
from support import PROGRAMS, needs, script, verified

pytestmark = pytest.mark.slow
#: Each with what it needs, and the start of a result that must have been compared.
JOBS = {
    "lightning": (("lightning", "tensorboard", "mlflow"), "the weights after each of 48 steps"),
    "keras": (("keras", "tensorflow", "tensorboard"), "best.keras"),
    "trainer": (("transformers", "accelerate", "datasets", "tensorboard", "mlflow"), "mlflow.db"),
    "sklearn": (("sklearn", "pandas", "pyarrow"), "cv.csv"),
}


def marks_of(job):
    # It is the heaviest, and Lightning's job has the same kinds of logger and checkpoint.
    return [needs(*JOBS[job][0]), *[pytest.mark.extended] * (job == "trainer")]


@pytest.mark.parametrize("job", [pytest.param(job, marks=marks_of(job)) for job in JOBS])
def test_a_real_job_repeats_and_leaves_nothing(job):
    shutil.copy(PROGRAMS / f"jobs/{job}_job.py", "job.py")
    env = {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    report = verified("job.py", status=0, env=env)
    assert JOBS[job][1] in " ".join(report["notes"])
    assert os.listdir() == ["job.py"]


@needs("wandb")
def test_what_is_logged_to_weights_and_biases_is_compared_and_its_files_are_not():
    source = """
        import secrets, sys, time, wandb
        settings = wandb.Settings(x_disable_stats=True, x_disable_machine_info=True)
        with wandb.init(project="test", settings=settings):
            print(1 + 1)
            wandb.log({"loss": secrets.randbelow(int(sys.argv[1])) / 7, "time": time.time()})
    """
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    assert "Weights & Biases" in str(verified(script(source), 1, status=0, env=env)["not_compared"])
    differences = verified("script.py", 10**9, status=1, env=env)["checks"][0]["differences"]
    assert "wandb.log()['loss'] in the final values" in [each["output"] for each in differences]
