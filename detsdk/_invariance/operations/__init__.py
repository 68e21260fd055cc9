"""Batch invariance by making a library's operations invariant, which takes any padding."""
