"""The lock in OpenCV."""

import os
import threading

import pytest
from support import fresh, needs, states

import detsdk


@needs("cv2")
@pytest.mark.parametrize("seed", [7, 2**32 - 1])
@fresh
def test_opencv_follows_the_seed_from_any_thread(seed):
    detsdk.lock(seed, threads=3)
    import cv2
    import numpy as np

    def draw():
        return cv2.randn(np.zeros(4), 0, 1).tolist()

    first = draw()
    assert cv2.getNumThreads() == 3
    assert set(states("opencv").values()) == {"applied"}
    detsdk.lock(8)
    assert draw() != first
    thread = threading.Thread(target=detsdk.lock, args=(seed,))
    thread.start()
    thread.join()
    assert draw() == first


@needs("cv2")
@fresh
def test_opencv_keeps_the_programs_count_unless_the_lock_names_one():
    import cv2

    own = os.cpu_count() + 1
    cv2.setNumThreads(own)
    assert detsdk.lock().threads != own == cv2.getNumThreads()
    assert detsdk.lock(threads=1).threads == 1 == cv2.getNumThreads()
