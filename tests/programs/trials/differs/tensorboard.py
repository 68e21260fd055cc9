"""The loss goes only to TensorBoard.

needs: numpy, tensorboardX
"""

import racy
from tensorboardX import SummaryWriter

print("samples", 64)
with SummaryWriter("logs") as writer:
    writer.add_scalar("loss", result := racy.random(), 0)
