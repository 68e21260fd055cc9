"""Keras 2 under its later name."""

from detsdk._libraries.watchers.keras import Keras

WATCHER = Keras("tf_keras")
