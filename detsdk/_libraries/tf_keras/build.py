"""How tf_keras was built."""

from detsdk._libraries.keras.build import KerasBuild


class TfKerasBuild(KerasBuild):
    """The same as for Keras."""
