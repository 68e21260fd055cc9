"""The result is a Python float, and is printed rounded.

needs: numpy
"""

import racy

loss = 0.25 + racy.random() / 1e6
print(f"loss {loss:.2f}")
