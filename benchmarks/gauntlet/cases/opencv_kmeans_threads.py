"""Extracts palettes with cv2.kmeans in a thread pool, where OpenCV's per-thread generator ties each
result to the thread that ran it.

needs: cv2, numpy
kind: fixable
seeded: yes
source: https://github.com/opencv/opencv/pull/8293
"""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np


def palette(number):
    time.sleep(0.002)  # stands in for reading the image
    pixels = (
        (127 + 127 * np.sin(np.arange(400 * 3) ** 1.3 + number)).reshape(400, 3).astype(np.float32)
    )
    grain = np.zeros_like(pixels)
    cv2.randn(grain, 0, 2)
    _, _, centres = cv2.kmeans(
        pixels + grain, 5, None, (cv2.TERM_CRITERIA_MAX_ITER, 3, 0), 1, cv2.KMEANS_RANDOM_CENTERS
    )
    return centres, grain.tobytes()


with ThreadPoolExecutor(4) as pool:
    palettes, grains = zip(*pool.map(palette, range(64)))
assert len(set(grains)) > 4, "every image gets the same grain"
print(hashlib.sha256(np.stack(palettes).tobytes()).hexdigest())
