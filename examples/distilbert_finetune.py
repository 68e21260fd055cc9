"""Fine-tune DistilBERT for a few steps with a shuffling loader, then verify its inference.

Needs torch and transformers, and downloads the model (270 MB). The sentences are model-written
and model-labelled.
"""

import detsdk

detsdk.lock(42)

import hashlib

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "distilbert/distilbert-base-uncased"
REVIEWS = [
    ("A warm, funny film that earns its ending.", 1),
    ("The cast is superb from start to finish.", 1),
    ("I would happily watch it again tomorrow.", 1),
    ("Sharp writing and a lovely score.", 1),
    ("It surprised me in the best way.", 1),
    ("Every scene has something to enjoy.", 1),
    ("Two hours that felt like five.", 0),
    ("The plot falls apart after ten minutes.", 0),
    ("Flat jokes and flatter acting.", 0),
    ("I left before the end.", 0),
    ("A dull copy of better films.", 0),
    ("Nothing here is worth the ticket.", 0),
]

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)

model.train()
for texts, labels in torch.utils.data.DataLoader(REVIEWS, batch_size=4, shuffle=True):
    loss = model(**tokenizer(list(texts), padding=True, return_tensors="pt"), labels=labels).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.6f}")

model.eval()
batch = tokenizer(["A joy to watch.", "A waste of time."], padding=True, return_tensors="pt")
report = detsdk.verify(model, kwargs=batch)
print(report)
assert report

digest = hashlib.sha256()
for weights in model.state_dict().values():
    digest.update(weights.numpy())
print("weights", digest.hexdigest()[:16])
