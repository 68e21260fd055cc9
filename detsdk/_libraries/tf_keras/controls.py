"""What lock() sets in tf_keras."""

from detsdk._libraries.keras.controls import KerasControls


class TfKerasControls(KerasControls):
    """The same as for Keras."""
