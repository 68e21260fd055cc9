"""detsdk's support for dice."""
