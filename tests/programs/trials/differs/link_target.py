"""The result is the checkpoint that a link points to.

needs: numpy
"""

import os

import racy

print("samples", 2 * 32)
os.symlink(f"epoch{racy.integers(10**9)}.ckpt", "best")
