"""Flattening, digesting and comparing the values that a program computes."""
