"""Two accumulated equal gradients must give the update of one plain step, weight decay included."""

import numpy as np
from probe_support import import_keras

keras = import_keras()


def update(calls: int, **extra: int) -> float:
    weight = keras.Variable(np.ones(1, "float32"))
    optimizer = keras.optimizers.AdamW(0.1, weight_decay=0.5, **extra)
    for _ in range(calls):
        optimizer.apply([keras.ops.ones((1,))], [weight])
    return round(float(weight.numpy()[0]), 4)


got, want = update(2, gradient_accumulation_steps=2), update(1)
print("OK" if abs(got - want) < 1e-3 else "BAD", "accumulated", got, "plain", want)
