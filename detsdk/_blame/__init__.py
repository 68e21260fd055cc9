"""Finding, in two traces, where the runs diverge and why."""
