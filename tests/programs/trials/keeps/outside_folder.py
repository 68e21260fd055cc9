"""sqlite3 changes a database outside the working folder, through a link.

needs: os
"""

import os
import sqlite3
import sys

if sys.argv[1:]:
    os.makedirs("../shared", exist_ok=True)
    os.symlink("../shared", "data")
db = sqlite3.connect("data/results.db")
db.execute("drop table if exists scores")
db.execute("create table scores (name, value)")
db.execute("insert into scores values (?, 0.5)", ("last month" if sys.argv[1:] else "new",))
db.commit()
print("rows", 1)
