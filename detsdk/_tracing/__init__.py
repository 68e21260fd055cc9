"""Recording what each statement of the user's code, and each operation, reads and writes."""
