"""A small library with what makes real ones differ: generators, threads and an array type."""

import os

import numpy as np

__version__ = "1.0"
MODE = os.environ.get("DICE_MODE", "fast")  # read once, on import
threads = os.cpu_count()


class Die:
    def __init__(self, seed=None):
        self.state = int.from_bytes(os.urandom(4), "big") if seed is None else seed

    def roll(self):
        self.state = (self.state * 1664525 + 1013904223) % 2**32
        return self.state


class Rolls:
    def __init__(self, values):
        self.values = np.array(values)


shared = Die()
