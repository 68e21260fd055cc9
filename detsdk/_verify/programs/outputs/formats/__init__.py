"""Reading the files that a program writes as lines of text, one module for each hard format."""
