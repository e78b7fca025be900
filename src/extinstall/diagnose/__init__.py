"""Name the cause of a failure, from a log, an exception or a crash. The folder signatures maps symptoms to causes."""
