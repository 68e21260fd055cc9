"""A helper Python is started with an environment of its own.

needs: os
"""

import subprocess
import sys

text = "precious" if sys.argv[1:] else "new"
subprocess.run(
    [sys.executable, "-c", f"open('out.txt', 'w').write({text!r})"],
    env={"CUDA_VISIBLE_DEVICES": ""},
    check=True,
)
print("loss", 1 / 3)
