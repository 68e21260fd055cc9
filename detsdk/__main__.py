"""`python -m detsdk`."""

import sys

from detsdk._cli import main

if __name__ == "__main__":
    sys.exit(main())
