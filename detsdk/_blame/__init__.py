"""Finding, in two traces, where the runs part and why."""
