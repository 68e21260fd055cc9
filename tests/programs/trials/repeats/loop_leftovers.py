"""Parts arrive in any order and are put in their places, so only the loop's variables differ.

needs: numpy
"""

import numpy as np
import racy

table = np.zeros(50)
for number in racy.permutation(50).tolist():
    name = f"part{number}"
    table[number] = len(name)
print(table.sum())
