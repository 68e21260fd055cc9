"""Each trial's folder is named by a UUID, inside one that is named by the time.

needs: numpy
"""

import datetime
import pathlib
import uuid

import numpy as np

top = pathlib.Path("runs", datetime.datetime.now().strftime("%Y-%m-%d_%H-%M-%S"))
for number in range(5):
    folder = top / str(uuid.uuid4())
    folder.mkdir(parents=True)
    np.save(folder / "weights.npy", np.random.rand(3))
    (folder / "about.txt").write_text(f"trial {number} in {folder.name[:8]}")
