"""`detsdk verify script.py`: running a program again and again, and comparing what it leaves."""
