"""Watching the layers of tf_keras's models."""

from detsdk._libraries.keras.layers import KerasLayers


class TfKerasLayers(KerasLayers):
    """The same as for Keras."""
