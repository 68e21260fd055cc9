"""Running a session's graph node by node."""
