"""torchdata."""
