"""Search a log for the signatures. Start at scan.py."""
