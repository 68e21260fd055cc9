"""Send 8 prompts to llm_server.py in 200 concurrent requests, and count the different answers.

An answer is a text with its log-probabilities. The exit status is 1 if a prompt has several.
"""

import argparse
import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

PROMPTS = [
    "The capital of France is",
    "Hello",
    "Write one sentence about why the sky is blue and the grass is green:",
    "def add(a, b):",
    "In 1969, the first people to walk on the",
    "My favourite food is",
    "Q: What is 17 + 25? A:",
    "Once upon a time",
]

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--seed", type=int, help="sample with this seed; by default decoding is greedy")
options = parser.parse_args()


def ask(prompt):
    with closing(HTTPConnection("127.0.0.1", options.port, timeout=600)) as connection:
        body = json.dumps({"prompt": prompt, "seed": options.seed})
        connection.request("POST", "/generate", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status != 200:
            sys.exit(f"The server has answered {response.status}: {response.read().decode()}")
        return json.load(response)


prompts, answers = random.sample(PROMPTS * 25, 200), []
# The load rises and falls, so the batches are of many sizes.
for count, at_once in (8, 2), (32, 8), (160, 160):
    with ThreadPoolExecutor(at_once) as pool:
        answers += pool.map(ask, prompts[len(answers) :][:count])

sizes = [each["batch"] for each in answers]
print(f"{len(answers)} requests, in batches of {min(sizes)} to {max(sizes)}")
print("answers  texts  prompt")
counts = []
for prompt in PROMPTS:
    own = [answer for asked, answer in zip(prompts, answers) if asked == prompt]
    counts.append(len({(each["text"], *each["logprobs"]) for each in own}))
    print(f"{counts[-1]:7}  {len({each['text'] for each in own}):5}  {prompt}")
print(f"{counts.count(1)} of {len(PROMPTS)} prompts have one answer.")
sys.exit(max(counts) > 1)
