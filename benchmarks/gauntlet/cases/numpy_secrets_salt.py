"""Pseudonymises user names with a salt from secrets and then uses the salted hashes as feature
buckets.

needs: numpy
kind: detect
seeded: no
source: none
"""

import hashlib
import secrets

import numpy as np

np.random.seed(4)
salt = secrets.token_bytes(16)  # culprit
table = np.random.randn(32, 4)
users = [f"user-{number}" for number in range(50)]
buckets = [hashlib.blake2b(user.encode(), key=salt).digest()[0] % 32 for user in users]  # culprit
features = np.tanh(table[buckets])  # culprit
print(hashlib.sha256((features.T @ features).tobytes()).hexdigest())
