"""Trains a Gluon network with dropout, whose loader shuffles with a generator that mx.random.seed
does not control.

needs: mxnet, numpy
kind: fixable
seeded: yes
source: https://github.com/apache/mxnet/issues/9335
"""

import hashlib

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

x = np.sin(np.arange(48 * 6) ** 1.3).reshape(48, 6).astype("float32")
loader = gluon.data.DataLoader(
    gluon.data.ArrayDataset(x, x[:, 0] * x[:, 1]), batch_size=8, shuffle=True
)
net = gluon.nn.Sequential()
net.add(gluon.nn.Dense(12, activation="tanh"), gluon.nn.Dropout(0.2), gluon.nn.Dense(1))
net.initialize(mx.init.Xavier())
trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
loss_fn = gluon.loss.L2Loss()
for epoch in range(3):
    for inputs, targets in loader:
        with autograd.record():
            loss = loss_fn(net(inputs), targets)
        loss.backward()
        trainer.step(len(inputs))
print(
    hashlib.sha256(
        b"".join(p.data().asnumpy().tobytes() for p in net.collect_params().values())
    ).hexdigest()
)
