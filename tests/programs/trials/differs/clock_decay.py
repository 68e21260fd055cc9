"""A score is weighted by the age of the data, so it changes with the clock.

needs: numpy
"""

import time

print("items", 3)
published = 1_700_000_000
result = 1e9 / (time.time() - published)
print("score", result)
