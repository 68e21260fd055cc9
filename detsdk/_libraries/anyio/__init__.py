"""AnyIO."""
