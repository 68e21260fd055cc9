"""The main thread shuffles a list. The other thread has nothing to do with it.

needs: numpy
"""

import threading

import racy

threading.Thread(target=lambda: None).start()
order = racy.permutation(20).tolist()
print("items", len(order))
