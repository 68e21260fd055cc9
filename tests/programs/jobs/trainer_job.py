"""The Trainer of transformers, with TensorBoard, MLflow and checkpoints."""

import datasets
import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

rows = datasets.Dataset.from_dict(
    {"input_ids": torch.randint(50, (64, 8)).tolist(), "labels": torch.randint(2, (64,)).tolist()}
)
rows = rows.map(lambda row: {"attention_mask": [1] * 8}).train_test_split(0.25)
model = BertForSequenceClassification(
    BertConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    )
)
args = TrainingArguments(
    "out",
    num_train_epochs=2,
    eval_strategy="epoch",
    save_strategy="epoch",
    logging_steps=2,
    report_to=["tensorboard", "mlflow"],
    use_cpu=True,
)
trainer = Trainer(model, args, train_dataset=rows["train"], eval_dataset=rows["test"])
result = trainer.train()
trainer.log_metrics("train", result.metrics)
trainer.save_metrics("train", result.metrics)
metrics = trainer.evaluate()
print(metrics)
trainer.save_model()
trainer.save_state()
