"""Draws while draws.py imports it. Its name is part of the keys."""

import random

import numpy as np

DRAWN = [random.Random().getrandbits(32), int(np.random.default_rng().bit_generator.random_raw())]
