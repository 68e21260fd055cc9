"""A run's digests, step by step: making, storing and comparing them."""
