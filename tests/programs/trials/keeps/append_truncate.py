"""It reads, empties and rewrites a file that it has opened to append to.

needs: os
"""

import sys

with open("state.json", "a+") as file:
    file.seek(0)
    file.truncate()
    file.write('{"best": 0.99}' if sys.argv[1:] else '{"best": 0.50, "epoch": 1}')
