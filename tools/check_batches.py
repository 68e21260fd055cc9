"""batch_invariant() on pretrained models: a row has the same bits in batches of 1 to 33."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import Any

import detsdk

detsdk.lock(0, skip=["audit"])

import torch  # noqa: E402
import transformers  # noqa: E402

ROWS = 33
WORDS = "a warm funny film that earns its ending with flat jokes and I left before the end"
Inputs = dict[str, Any]


def distilbert() -> tuple[Any, Inputs]:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = [" ".join(random.sample(WORDS.split(), random.randint(2, 15))) for _ in range(ROWS)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    return transformers.AutoModelForSequenceClassification.from_pretrained(name), dict(inputs)


def resnet() -> tuple[Any, Inputs]:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, {"pixel_values": torch.randn(ROWS, 3, 224, 224)}


def changed_rows(make: Callable[[], Any], inputs: Inputs) -> tuple[int, Any]:
    """Against each row alone, through another wrapper."""

    def logits(model: Any, rows: list[int]) -> list[bytes]:
        batch = {key: value[rows] for key, value in inputs.items()}
        if "attention_mask" in batch:  # pad to the longest, as a server does
            length = int(batch["attention_mask"].sum(1).max())
            batch = {key: value[:, :length] for key, value in batch.items()}
        output = model(**batch).logits
        return [row.numpy().tobytes() for row in output]

    first, second = make(), make()
    alone = [logits(first, [row])[0] for row in range(ROWS)]
    batches = [random.sample(range(ROWS), size) for size in range(ROWS, 0, -1)]
    pairs = (pair for rows in batches for pair in zip(rows, logits(second, rows)))
    return sum(alone[row] != found for row, found in pairs), second


@torch.no_grad()
def holds(name: str, model: Any, inputs: Inputs) -> bool:
    plain, _ = changed_rows(lambda: model, inputs)
    invariant, wrapper = changed_rows(lambda: detsdk.batch_invariant(model), inputs)
    total = ROWS * (ROWS + 1) // 2
    print(f"{name}: of {total} rows, {plain} differ plainly and {invariant} in {wrapper}")
    return plain > 0 and invariant == 0


transformers.logging.disable_progress_bar()
results = [holds("DistilBERT", *distilbert()), holds("ResNet-50", *resnet())]
sys.exit(0 if all(results) else "Rows must differ without the wrapper, and none with it.")
