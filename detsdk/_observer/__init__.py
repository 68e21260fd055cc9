"""What runs inside each Python process of a program under `detsdk verify`.

It starts before the program's first line, so it imports no framework, and NumPy neither.
"""
