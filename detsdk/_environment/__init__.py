"""What a program runs on: the machine, the interpreter and the installed builds."""
