"""Name the cause of a failure, from a log, an exception or a crash. signatures.toml maps symptoms to causes."""
