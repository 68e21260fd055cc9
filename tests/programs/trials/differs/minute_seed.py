"""The seed is the time of day, to the minute.

needs: numpy
"""

import time

import numpy as np

print(np.random.default_rng(int(time.strftime("%H%M"))).random())
