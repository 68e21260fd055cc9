"""Train a Gluon convolutional net to find which quarter of an image is brightest.

Needs mxnet 1.9 and a NumPy older than 1.24.
"""

import detsdk

detsdk.lock(42)

import hashlib

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

images = np.random.RandomState(0).rand(256, 1, 8, 8).astype("float32")
labels = images.reshape(256, 2, 4, 2, 4).sum(axis=(2, 4)).reshape(256, 4).argmax(axis=1)
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(images, labels), batch_size=32, shuffle=True)

net = gluon.nn.HybridSequential()
net.add(gluon.nn.Conv2D(8, 3), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"))
net.add(gluon.nn.Dropout(0.2), gluon.nn.Dense(4))
net.initialize(mx.init.Xavier())
net.hybridize()
trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01})
cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()

for _ in range(5):
    for inputs, targets in loader:
        with autograd.record():
            loss = cross_entropy(net(inputs), targets)
        loss.backward()
        trainer.step(len(inputs))
    print(f"loss {loss.mean().asscalar():.6f}")

report = detsdk.verify(net, mx.nd.array(images[:32]))
print(report)
assert report
weights = b"".join(each.data().asnumpy().tobytes() for each in net.collect_params().values())
print("weights", hashlib.sha256(weights).hexdigest()[:16])
