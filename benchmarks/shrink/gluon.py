"""A language model's head in MXNet, whose softmax is over a long axis. It saves an input.npy."""

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

WORDS = 1 << 17


class Head(nn.HybridBlock):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self.body, self.words, self.axis = nn.HybridSequential(), nn.Dense(WORDS), axis
        for _ in range(12):
            self.body.add(nn.Dense(16, activation="tanh"), nn.LayerNorm())
        self.initialize(mx.init.Uniform(0.05))
        self(mx.nd.ones((1, 16)))
        self.words.bias.data()[:] = -17  # one word is far likelier than the others
        self.words.bias.data()[0] = 0

    def hybrid_forward(self, F, x):  # noqa: N803
        logits = self.words(self.body(x))
        logits = logits if self.axis else F.transpose(logits)
        return F.exp(F.log_softmax(logits, axis=self.axis))


first_axis, last_axis = Head(0), Head(-1)

if __name__ == "__main__":
    np.save("input.npy", np.random.RandomState(0).randn(4, 16).astype("float32"))
