"""A log line in nanoGPT's style, with a utilisation that is made of the clock and constants.

needs: numpy
"""

import time

import numpy as np

w, last = np.random.randn(8), time.time()
for i in range(4):
    w -= 0.1 * w
    time.sleep(0.01)
    now = time.time()
    dt, last = now - last, now
    mfu = 4e11 * (1.0 / dt) / 312e12
    print(f"iter {i}: loss {w @ w:.4f}, time {dt * 1000:.2f}ms, mfu {mfu * 100:.2f}%")
