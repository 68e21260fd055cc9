"""What the user has asked for: the lock's settings, [tool.detsdk], and warnings."""
