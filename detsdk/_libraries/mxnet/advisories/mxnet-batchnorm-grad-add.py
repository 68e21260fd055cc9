"""With grad_req='add', two backward passes through BatchNorm must sum the gradient of beta."""

import mxnet as mx

x = mx.nd.array([[1], [2], [6]])
gamma, beta = mx.nd.ones(1), mx.nd.zeros(1)
for array in (x, gamma, beta):
    array.attach_grad("add")
for _ in range(2):
    with mx.autograd.record():
        y = mx.nd.BatchNorm(x, gamma, beta, mx.nd.zeros(1), mx.nd.ones(1), fix_gamma=False)
    y.backward()
got = float(beta.grad.asscalar())
print("OK" if got == 6 else "BAD", "beta gradient", got, "want 6.0")
