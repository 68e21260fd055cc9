"""tf_keras's random generators."""

from detsdk._libraries.keras.generators import KerasGenerators


class TfKerasGenerators(KerasGenerators):
    """The same as for Keras."""
