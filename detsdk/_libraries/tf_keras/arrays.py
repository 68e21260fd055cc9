"""tf_keras's arrays: reading, saving and slicing them."""

from detsdk._libraries.keras.arrays import KerasArrays


class TfKerasArrays(KerasArrays):
    """The same as for Keras."""
