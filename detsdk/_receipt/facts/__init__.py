"""What could explain a difference between two runs: machine, arguments, code and files."""
