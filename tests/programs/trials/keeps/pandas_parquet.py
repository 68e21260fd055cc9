"""DataFrame.to_parquet replaces the user's file.

needs: pandas, pyarrow
"""

import sys

import pandas as pd

pd.DataFrame({"score": [0.9, 0.8] if sys.argv[1:] else [0.5]}).to_parquet("scores.parquet")
