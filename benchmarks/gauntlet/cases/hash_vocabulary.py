"""Numbers a vocabulary in the order of a set of strings, after setting PYTHONHASHSEED too late for
it to have any effect.

needs: numpy
kind: fixable
seeded: no
source: https://github.com/yandexdataschool/Practical_RL/pull/383
"""

import hashlib
import os

import numpy as np

os.environ["PYTHONHASHSEED"] = "0"

documents = [
    "the model learns quickly from clean labels",
    "noisy labels slow the model down",
    "a small batch gives noisy gradients",
    "large batches need a longer warmup",
]
vocabulary = {
    word: index for index, word in enumerate({word for text in documents for word in text.split()})
}
table = np.sin(np.arange(len(vocabulary) * 4) ** 1.3).reshape(-1, 4)
encoded = np.array(
    [table[[vocabulary[word] for word in text.split()]].mean(0) for text in documents]
)
print(hashlib.sha256(encoded.tobytes()).hexdigest())
