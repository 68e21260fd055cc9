"""The loss is shown only in the progress bar.

needs: numpy, tqdm
"""

import racy
from tqdm import trange

print("samples", 64)
bar = trange(5)
for _ in bar:
    result = racy.random()
    bar.set_postfix(loss=result)
