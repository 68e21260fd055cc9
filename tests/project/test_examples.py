"""Each example gives equal bits with its lock, and other bits without it or with another seed."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
from support import ROOT, environment, needs, python, script

EXAMPLES = ROOT / "examples"
LOCK = "detsdk.lock(42)"
HEAVY = {
    "distilbert_finetune": ("torch", "transformers"),
    "keras_digits": ("tensorflow", "sklearn"),
}


def weights(program):
    result = python(program)
    assert "DeterminismWarning" not in result.stderr
    assert result.stdout.splitlines()[-1].startswith("weights ")
    return result.stdout.split()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(*HEAVY[name])) for name in HEAVY])
def test_a_heavy_example_trains_and_passes_its_own_verify(name):
    assert len(weights(EXAMPLES / f"{name}.py")) == 16


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "quickstart",
        pytest.param("mxnet_gluon", marks=needs("mxnet")),
        pytest.param("tf_estimator", marks=needs("tensorflow_estimator")),
        *(pytest.param(name, marks=[needs(*HEAVY[name]), pytest.mark.extended]) for name in HEAVY),
    ],
)
def test_an_example_repeats_because_of_its_lock(name):
    path = EXAMPLES / f"{name}.py"
    assert path.read_text().count(LOCK) == 1
    other_seed = script(path.read_text().replace(LOCK, "detsdk.lock(43)"))
    assert weights(path) == weights(path) != weights(other_seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "quickstart",
        pytest.param("mxnet_gluon", marks=needs("mxnet")),
        *(pytest.param(name, marks=[needs(*HEAVY[name]), pytest.mark.extended]) for name in HEAVY),
    ],
)
def test_an_example_varies_without_its_lock(name):
    unlocked = script((EXAMPLES / f"{name}.py").read_text().replace(LOCK, "pass"))
    assert weights(unlocked) != weights(unlocked)


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --workers 2 --log-level warning fastapi_server:app"
    command = [sys.executable, "-m", "uvicorn", "--app-dir", str(EXAMPLES), *options.split()]
    with subprocess.Popen(command, env=environment(), start_new_session=True) as process:
        try:
            yield port
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


def predict(port, value):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        body = json.dumps({"features": [value] * 16})
        connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
        return json.load(connection.getresponse())
    except ConnectionError:  # it is still starting
        time.sleep(0.5)
        return None
    finally:
        connection.close()


@needs("torch", "fastapi", "uvicorn")
def test_two_server_workers_give_equal_scores_and_different_ids(server):
    answers, deadline = [], time.monotonic() + 120
    with ThreadPoolExecutor(4) as pool:
        for _ in range(500):
            answers += filter(None, pool.map(lambda _: predict(server, 0.25), range(8)))
            if len({answer["worker"] for answer in answers}) == 2 or time.monotonic() > deadline:
                break
            time.sleep(0.1)
    assert len({answer["worker"] for answer in answers}) == 2
    assert len({repr(answer["scores"]) for answer in answers}) == 1
    assert len({answer["request"] for answer in answers}) == len(answers)
    assert predict(server, 0.5)["scores"] != answers[0]["scores"]
