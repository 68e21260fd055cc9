"""The weights of tf_keras's models."""

from detsdk._libraries.keras.weights import KerasWeights


class TfKerasWeights(KerasWeights):
    """The same as for Keras."""
