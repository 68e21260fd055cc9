"""Comparing the traces of two versions of a program, whose code may have been moved and renamed."""
