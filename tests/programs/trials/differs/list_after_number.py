"""A number and then a list of integers has the form of a tqdm bar.

needs: numpy
"""

import racy

result = racy.integers(0, 1000, (3, 5))
print("queries", len(result))
for query, top in enumerate(result):
    print("query", query, top.tolist())
