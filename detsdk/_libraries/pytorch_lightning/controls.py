"""What lock() sets in pytorch_lightning."""

from detsdk._libraries.lightning.controls import LightningControls


class PytorchLightningControls(LightningControls):
    """The same as for Lightning."""
