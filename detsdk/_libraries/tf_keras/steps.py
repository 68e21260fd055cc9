"""tf_keras's training: its steps, and its training mode."""

from detsdk._libraries.keras.steps import KerasSteps


class TfKerasSteps(KerasSteps):
    """The same as for Keras."""
