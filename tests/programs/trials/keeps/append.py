"""It appends to the user's table of experiments.

needs: os
"""

import sys

with open("experiments.csv", "a") as file:
    file.write("name,loss\nbaseline,0.9\n" if sys.argv[1:] else "new,0.5\n")
