"""loky."""
