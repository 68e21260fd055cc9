"""Thousands of lines each have an id and a time, and the rate is a whole number.

needs: os
"""

import json
import pickle
import time
import uuid

start = time.time()
with open("requests.jsonl", "w") as file:
    for number in range(3000):
        print(json.dumps({"id": str(uuid.uuid4()), "at": time.time(), "y": number}), file=file)
with open("run.pkl", "wb") as file:
    pickle.dump({"id": uuid.uuid4(), "requests": number}, file)
print(time.strftime("%Hh%Mm%Ss"), "tok/s:", int(3000 / (time.time() - start)))
