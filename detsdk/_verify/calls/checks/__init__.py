"""One file a check, each with its `NAME` and a function `check(call)`. `table.py` lists them."""
