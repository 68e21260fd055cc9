"""With safe accumulation on, log_softmax on the last axis and cumsum must count small terms."""

import os

import mxnet as mx
import numpy as np
from probe_support import expect

os.environ["MXNET_SAFE_ACCUMULATION"] = "1"
logits = np.full((2, 65536), -17, np.float32)
logits[:, 0] = 0
array = mx.nd.array(logits)
last_axis = np.exp(-mx.nd.log_softmax(array).asnumpy()[0, 0])
running = mx.nd.cumsum(array.exp(), axis=1).asnumpy()[0, -1]
expect([last_axis, running], [1 + 65535 * np.exp(-17.0)] * 2)
