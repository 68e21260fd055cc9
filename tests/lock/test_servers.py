"""Each worker of a server has streams of its own, although all of them load the same app."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import are_distinct, environment, needs, posix_only, program, python, script

pytestmark = posix_only
APP = """
    import json, os, random
    import detsdk
    import numpy as np

    def start():
        {lock}
        drawn = [random.random(), np.random.rand(), np.random.default_rng().random()]
        with open(f"{{os.getpid()}}.part", "w") as file:
            json.dump(drawn, file)
        os.rename(file.name, f"{{os.getpid()}}.drawn")

    async def app(scope, receive, send):
        while (await receive())["type"] == "lifespan.startup":
            start()
            await send({{"type": "lifespan.startup.complete"}})
        await send({{"type": "lifespan.shutdown.complete"}})
"""
UVICORN = "uvicorn app:app --fd {fd} --workers 2"
GUNICORN = "gunicorn app:app -b fd://{fd} -w 2 -k uvicorn.workers.UvicornWorker"


def await_workers(count):
    deadline = time.monotonic() + 120
    while len(files := list(Path().glob("*.drawn"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return files


@needs("uvicorn", "gunicorn")
@pytest.mark.parametrize(
    ("command", "place"),
    [
        (UVICORN, "import"),
        (UVICORN, "lifespan"),
        (GUNICORN, "import"),
        (f"{GUNICORN} --preload", "import"),
        (f"detsdk run -m {UVICORN}", "import"),
        (f"detsdk run -m {GUNICORN}", "import"),
    ],
)
def test_workers_and_their_replacements(command, place, tmp_path):
    line = "detsdk.lock(42)"
    source = APP.format(lock=line if place == "lifespan" else "")
    script(f"{source}\n    {line if place == 'import' else ''}\n", "app.py")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [sys.executable, "-m", *command.format(fd=listener.fileno()).split()]
        variables = environment(HOME=str(tmp_path), XDG_RUNTIME_DIR=str(tmp_path))
        server = subprocess.Popen(words, env=variables, pass_fds=[listener.fileno()])
    try:
        os.kill(int(await_workers(2)[0].stem), signal.SIGKILL)
        assert are_distinct([json.loads(each.read_text()) for each in await_workers(3)])
    finally:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(60)


SUPERVISOR = """
    import importlib, multiprocessing, os, sys

    def work(seed):
        os.environ["SEED"] = seed
        print(importlib.import_module("app").drawn, flush=True)

    if __name__ == "__main__":
        for seed in "12":
            if sys.argv[1] != "os":
                child = multiprocessing.get_context(sys.argv[1]).Process(target=work, args=[seed])
                child.start()
                child.join()
            elif os.fork():
                os.wait()
            else:
                work(seed)
                os._exit(0)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "os"])
def test_any_supervisors_workers_differ_unless_each_was_given_its_seed(method):
    def drawn(seed):
        script(f"import detsdk, os, random\ndetsdk.lock({seed})\ndrawn = random.random()", "app.py")
        return list(map(float, python("-B", script(SUPERVISOR), method).stdout.split()))

    assert are_distinct(first := drawn(42))
    assert (drawn(42) == first) == (method != "os")
    alone = [program("show(drawn=random.random())", seed)["drawn"] for seed in (1, 2)]
    assert drawn("int(os.environ['SEED'])") == alone
