"""Reading what a run printed and wrote, and comparing it with another run's."""
