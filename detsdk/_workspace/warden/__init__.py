"""The process between `verify` and a run on Linux. It isolates the run and outlives `verify`.

It starts once for each run, so it imports only the quick parts of the standard library, and
its own modules by relative names.
"""
