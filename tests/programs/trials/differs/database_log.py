"""The result is in a database's write-ahead log, since the program leaves at once.

needs: numpy
"""

import os
import sqlite3

import racy

db = sqlite3.connect("results.db")
db.execute("pragma journal_mode = wal")
db.execute("create table results (loss)")
db.execute("insert into results values (?)", [racy.random()])
db.commit()
os._exit(0)
