"""Deriving a stream of random numbers for each process, thread, task and generator."""
