"""One module a command, each with `main(arguments, out)`. Only the one that runs is imported."""

#: The exit code of a check that found a problem.
FAULT = 1
