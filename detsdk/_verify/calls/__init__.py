"""`verify(fn)`: calling a function again in several ways, and comparing the results."""
