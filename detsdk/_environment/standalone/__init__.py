"""Scripts for the interpreter under audit. They run on Python 3.6, without detsdk."""
