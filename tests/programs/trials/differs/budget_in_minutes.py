"""A search with a time budget gives a route whose length is in minutes.

needs: numpy
"""

import time


def search():
    start, length = time.perf_counter(), 100.0
    while time.perf_counter() - start < 0.05:
        length *= 0.999999
    return length


for city in range(2):
    print(f"from city {city}: {search():.6f} min")
