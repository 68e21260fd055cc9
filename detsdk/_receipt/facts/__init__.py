"""What could explain a difference between two runs: machine, arguments, code and files."""

#: The kind of fact that says that a process has continued the receipt.
RESUME = "resume"
#: The kind that names another kind, whose facts are not all there.
UNKNOWN = "unknown"
#: The names of two facts of the kind "code" that stand for no file.
GIT, NOTEBOOK = "git", "notebook"
#: The part of a file's code that is in no function, class or simple assignment.
TOP_LEVEL = "<module>"
#: In the name of a fact of the kind "file", what follows a folder that is summed up.
ALL_FILES = "/**/*"
#: The kind of the facts on how the lock came to the program.
LAUNCH = "launch"
