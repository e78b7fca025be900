"""Proof that compiled modules are there, load and compute the right answer."""
