"""Serve a language model with dynamic batching, so that a request's answer ignores its batch.

Needs torch, transformers, fastapi and uvicorn. llm_client.py counts the answers:

    python examples/llm_server.py
    python examples/llm_server.py --plain    # without detsdk, for comparison
"""

import argparse
import queue
import threading
from concurrent.futures import Future
from typing import Annotated, Optional

import torch
import uvicorn
from fastapi import Body, FastAPI, HTTPException
from transformers import AutoModelForCausalLM, AutoTokenizer

import detsdk

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
parser.add_argument("--tokens", type=int, default=32, help="the most new tokens in an answer")
parser.add_argument("--batch", type=int, default=16, help="the most requests in a batch")
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--plain", action="store_true", help="leave the model as it is")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
LONGEST = model.config.max_position_embeddings - options.tokens


def generate(tokens, attention_mask, *, do_sample):
    """The new tokens and their log-probabilities. Padding follows a text's end."""
    output = model.generate(
        tokens,
        attention_mask=attention_mask,
        do_sample=do_sample,
        max_new_tokens=options.tokens,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
        return_dict_in_generate=True,
        output_logits=True,
    )
    new = output.sequences[:, tokens.shape[1] :]
    return new, torch.stack(output.logits, 1).log_softmax(-1).gather(-1, new[..., None])[..., 0]


if not options.plain:
    # The whole function is wrapped, so that the log-softmax is invariant too.
    generate = detsdk.batch_invariant(generate)


def answers_to(prompts, seeds):
    batch = tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
    do_sample = seeds[0] is not None
    own_seeds = {"seeds": seeds} if do_sample and not options.plain else {}
    rows = generate(batch["input_ids"], batch["attention_mask"], do_sample=do_sample, **own_seeds)
    end = tokenizer.eos_token_id
    for tokens, logprobs in zip(*(each.tolist() for each in rows)):
        length = tokens.index(end) + 1 if end in tokens else len(tokens)
        text = tokenizer.decode(tokens[:length], skip_special_tokens=True)
        yield {"text": text, "logprobs": logprobs[:length], "batch": len(prompts)}


def serve(waiting):
    """Answer whatever has arrived while the last batch was computed."""
    while True:
        requests = [waiting.get()]
        while len(requests) < options.batch and not waiting.empty():
            requests.append(waiting.get())
        prompts, seeds, futures = zip(*requests)
        try:
            answers = list(answers_to(list(prompts), seeds))
        except Exception as error:  # noqa: BLE001  # each request fails with it
            for future in futures:
                future.set_exception(error)
        else:
            for future, answer in zip(futures, answers):
                future.set_result(answer)


greedy, sampled, app = queue.Queue(), queue.Queue(), FastAPI()


@app.post("/generate")
def complete(prompt: Annotated[str, Body()], seed: Annotated[Optional[int], Body()] = None):
    """The likeliest continuation, or with a seed a sampled one."""
    tokens = tokenizer(prompt)["input_ids"]
    if not 0 < len(tokens) <= LONGEST:
        raise HTTPException(422, f"The prompt must have 1 to {LONGEST} tokens.")
    future = Future()
    (greedy if seed is None else sampled).put((tokens, seed, future))
    return future.result()


for waiting in greedy, sampled:
    threading.Thread(target=serve, args=[waiting], daemon=True).start()
uvicorn.run(app, host="127.0.0.1", port=options.port, log_level="warning")
