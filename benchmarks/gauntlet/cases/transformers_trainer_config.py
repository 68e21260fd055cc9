"""Trains a tiny BERT built from a config, whose weights are drawn before the Trainer gets to apply
its own default seed.

needs: transformers, accelerate, torch
kind: fixable
seeded: yes
source: https://github.com/huggingface/transformers/issues/11965
"""

import hashlib
import os

os.environ.update(
    HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=os.path.abspath("hf_home")
)

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

config = BertConfig(
    vocab_size=40,
    hidden_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=32,
    max_position_embeddings=16,
    num_labels=2,
)
model = BertForSequenceClassification(config)
examples = [
    {"input_ids": [1 + (row * 7 + position * 3) % 39 for position in range(8)], "labels": row % 2}
    for row in range(16)
]
arguments = TrainingArguments(
    output_dir="run",
    max_steps=4,
    per_device_train_batch_size=4,
    learning_rate=1e-2,
    use_cpu=True,
    report_to=[],
    save_strategy="no",
    logging_strategy="no",
    disable_tqdm=True,
)
Trainer(model=model, args=arguments, train_dataset=examples).train()

weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
print(hashlib.sha256(weights.numpy().tobytes()).hexdigest())
