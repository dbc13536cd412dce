"""The command line: its flags, a function for each command, and what they print."""
