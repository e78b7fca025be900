"""Search a log for the signatures in signatures.toml. Start at scan.py."""
