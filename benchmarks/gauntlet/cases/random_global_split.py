"""Makes a train and test split with negative samples, all drawn from the global generator of the
random module.

needs: random
kind: fixable
seeded: yes
source: none
"""

import hashlib
import json
import random

pairs = [(user, (user * 7) % 23) for user in range(50)]
random.shuffle(pairs)
train, test = pairs[:40], pairs[40:]
negatives = [random.sample(range(23), 3) for _ in train]
weights = [random.gauss(0, 0.1) for _ in range(23)]
print(hashlib.sha256(json.dumps([train, test, negatives, weights]).encode()).hexdigest())
