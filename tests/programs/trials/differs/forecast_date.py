"""A forecast of a time of day, today.

needs: numpy
"""

import datetime

import racy

midnight = datetime.datetime.combine(datetime.date.today(), datetime.time())
result = midnight + datetime.timedelta(seconds=int(racy.integers(86_400)))
print("parcel 17 arrives", result)
