"""log_softmax of one 0 and 65,535 values of -17 must count the small ones."""

import mxnet as mx
import numpy as np
from probe_support import expect

logits = np.full((65536, 2), -17, np.float32)
logits[0] = 0
got = mx.nd.log_softmax(mx.nd.array(logits), axis=0).asnumpy()[0, 0]
expect(got, -np.log1p(65535 * np.exp(-17.0)))
