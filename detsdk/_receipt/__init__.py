"""A run's digests, step by step: making them and comparing them. It needs no `detsdk verify`."""
