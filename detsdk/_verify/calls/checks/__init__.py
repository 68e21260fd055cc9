"""One file a check. Each has a function that takes a Trial and gives a Check."""
