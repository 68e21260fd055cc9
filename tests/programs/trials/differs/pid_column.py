"""The only output is a ranking whose passage ids are in the column `pid`, as in MS MARCO.

needs: numpy
"""

import racy

result = racy.integers(100_000, size=10)
with open("ranking.csv", "w") as file:
    file.write("qid,pid,rank\n")
    file.writelines(f"1,{passage},{rank}\n" for rank, passage in enumerate(result))
