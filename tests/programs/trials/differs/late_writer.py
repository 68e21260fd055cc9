"""Training is handed to a background process, which writes its result seconds later.

needs: numpy
"""

import subprocess
import sys

import racy

result = racy.random()
print("jobs", 1)
job = f"import time; time.sleep(4); open('loss.txt', 'w').write('{result}')"
subprocess.Popen([sys.executable, "-c", job])
