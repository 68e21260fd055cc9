"""The example server gives each prompt one answer under load, and the plain one does not."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from support import ROOT, environment, needs, python
from support.serving import language_model


def save_a_tiny_model(folder):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    letters = ["<pad>", "<end>", *" abcdefghiklmnoprstuwy"]
    tokenizer = Tokenizer(models.WordLevel({k: n for n, k in enumerate(letters)}, " "))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    special = {"pad_token": "<pad>", "eos_token": "<end>"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    language_model().save_pretrained(folder)


@contextmanager
def server(*options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, ROOT / "examples/llm_server.py", f"--port={port}", *options]
    with subprocess.Popen(command, env=environment(OMP_NUM_THREADS="1")) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield f"--port={port}"
        finally:
            process.kill()


@needs("torch", "transformers", "fastapi", "uvicorn")
@pytest.mark.slow
def test_each_prompt_has_one_answer_only_with_invariant_operations():
    save_a_tiny_model("tiny")
    client, options = ROOT / "examples/llm_client.py", ["--model=tiny", "--tokens=5"]
    with server(*options) as port:
        for seed in [], ["--seed=3"]:
            assert "8 of 8 prompts have one answer" in python(client, port, *seed).stdout
    with server(*options, "--plain") as port:
        assert "of 8 prompts have one answer" in python(client, port, status=1).stdout
