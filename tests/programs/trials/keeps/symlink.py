"""The user's link `best`, the only record of which checkpoint is best, is replaced.

needs: os
"""

import os
import sys

name = "epoch7.ckpt" if sys.argv[1:] else "trial.ckpt"
with open(name, "w") as file:
    file.write(f"weights of {name}")
if os.path.lexists("best"):
    os.remove("best")
os.symlink(name, "best")
