"""Saving arguments, models and generators, to put them back between calls."""
