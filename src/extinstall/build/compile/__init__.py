"""Compile each file faster, with the same result: one job pool, trimmed headers and an object cache."""
