"""`batch_invariant()`: a wrapper for a model, and one folder for each strategy behind it."""
