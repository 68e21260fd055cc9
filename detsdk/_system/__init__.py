"""The operating system: files, CPUs, environment variables, ranks and child processes."""
