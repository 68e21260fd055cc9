"""The loss shows only in a line that is then drawn over.

needs: numpy
"""

import racy

print("samples", 2 * 32)
for step in range(3):
    print(f"\rstep {step} loss {racy.random()}", end="")
print("\rfinished")
