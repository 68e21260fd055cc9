"""lock() and status(): options, import hooks, and the record of what was applied."""
