"""joblib.Memory would keep the first run's answer.

needs: numpy, joblib
"""

import joblib
import racy


@joblib.Memory("cachedir", verbose=0).cache
def features():
    return racy.normal(size=4)


result = features()
print("mean", result.mean())
