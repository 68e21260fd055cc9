"""Keras 2 under the name that it has beside Keras 3."""

from detsdk._libraries.keras import Keras

ADAPTER = Keras("tf_keras")
