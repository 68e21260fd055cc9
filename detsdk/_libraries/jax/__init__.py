"""JAX. It has no global generator: its keys are always explicit."""
