"""Compile each file through one job pool: faster, with trimmed headers and an object cache, and ported if it fails."""
