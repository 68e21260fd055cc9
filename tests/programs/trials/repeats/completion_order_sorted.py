"""Threads finish in any order, and their results are sorted.

needs: numpy
"""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np


def work(number):
    time.sleep(secrets.randbelow(20) / 1000)
    print("finished", number)
    return number, number / 7


results = []
with ThreadPoolExecutor(4) as pool:
    for future in as_completed([pool.submit(work, n) for n in range(8)]):
        number, value = future.result()
        results.append((number, value))
print(np.array(sorted(results)).sum())
