"""Runs a separate data-generation script three times with subprocess, and each new interpreter
seeds itself from the system.

needs: numpy
kind: fixable
seeded: yes
source: https://github.com/NVIDIA/NVFlare/pull/4928
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

HELPER = """
import json, random
import numpy as np
print(json.dumps([random.random(), np.random.rand(), np.random.default_rng().random()]))
"""

if __name__ == "__main__":
    Path("make_shard.py").write_text(HELPER)
    outputs = [
        subprocess.check_output([sys.executable, "make_shard.py"], text=True) for _ in range(3)
    ]
    shards = np.array([json.loads(output.splitlines()[-1]) for output in outputs])
    for column in shards.T:
        assert len(set(column)) == 3, "children generate the same shard"
    print(hashlib.sha256(shards.tobytes()).hexdigest())
