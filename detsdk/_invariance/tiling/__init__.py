"""The strategy of calling a model on tiles of one size, and checking that this is enough."""
