"""Keras 2, under the name that it has beside Keras 3."""
