"""Lightning, under its older name."""
