"""All that it writes is an empty marker file.

needs: numpy
"""

import racy

result = racy.normal(size=4)
open("DONE", "w").close()
