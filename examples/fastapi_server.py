"""Serve a model so that equal requests get equal bits, from any worker.

Needs torch, fastapi and uvicorn:

    uvicorn --app-dir examples --host 127.0.0.1 --workers 2 fastapi_server:app
"""

import detsdk

# Kernels and threads are locked. Seeds are not, or every worker would replay the same request ids.
detsdk.lock(threads=1, skip=["seeds"], strict=True)

import os
import random
from contextlib import asynccontextmanager
from typing import Annotated

import torch
from fastapi import Body, FastAPI

WIDTH = 16


def load_model():
    """A real server loads a checkpoint. Here a generator with its own seed stands in for one."""
    layers = (
        torch.nn.Linear(WIDTH, 256),
        torch.nn.GELU(),
        torch.nn.Dropout(),
        torch.nn.Linear(256, 4),
    )
    model = torch.nn.Sequential(*layers).requires_grad_(False)
    checkpoint = torch.Generator().manual_seed(0)
    for weights in model.parameters():
        weights.normal_(std=0.1, generator=checkpoint)
    return model.eval()


model = load_model()


@asynccontextmanager
async def lifespan(app):
    report = detsdk.verify(model, torch.randn(1, WIDTH))
    if not report:
        raise RuntimeError(str(report))
    yield


app = FastAPI(lifespan=lifespan)


@app.post("/predict")
def predict(features: Annotated[list[float], Body(embed=True, min_length=WIDTH, max_length=WIDTH)]):
    # One row a call: a row's bits can depend on the batch that it is in.
    scores = model(torch.tensor([features]))[0]
    return {"scores": scores.tolist(), "request": random.getrandbits(48), "worker": os.getpid()}
