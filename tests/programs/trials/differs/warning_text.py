"""The result shows only in a warning.

needs: numpy
"""

import warnings

import racy

print("samples", 2 * 32)
warnings.warn(f"the solver stopped at a residual of {racy.random()}", stacklevel=1)
