"""What a process knows of the verified run that it is part of, and how it reports to it."""
