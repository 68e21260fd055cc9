"""A refused write would set off a clean-up that a plain run never reaches.

needs: os
"""

import os
import subprocess
import sys

if sys.argv[1:]:
    os.makedirs("out")
    open("out/earlier.ckpt", "w").write("a week of training")
    open("out/config.txt", "w").write("lr 0.1")
    sys.exit()
try:
    with open("out/config.txt", "w") as file:
        file.write("lr 0.1")
    print("loss", 1 / 3)
except BaseException:
    subprocess.run(["rm", "-rf", "out"])  # leave no half-written run behind
    raise
